import gzip
import io
import shutil
import stat
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite import BadInput
from suite.data import raw
from suite.data.prepare import provide_files
from suite.data.readers import archives
from tests.data.files import levels, png, read, said, write_files

FILES = {f"set/{name}/{n}.png": png(1, 1, 8, 0, [bytes([n])]) for n, name in enumerate("abab")}
both = pytest.mark.parametrize("kind", ["zip", "tar"])


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHBENCH_CACHE", str(tmp_path / "cache"))


def pack(path, files, links=()):
    """`links` go in first, each as its name and its target."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, target in links:
                (info := zipfile.ZipInfo(name)).external_attr = stat.S_IFLNK << 16
                archive.writestr(info, target)
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w") as archive:
        for (name, target), kind in zip(links, (tarfile.SYMTYPE, tarfile.LNKTYPE), strict=False):
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info)
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_reads_as_its_folder(kind, tmp_path):
    files = {"train/a/0.png": 1, "train/b/0.png": 2, "test/b/0.png": 3}
    folder = write_files(tmp_path / "set", files)
    path = shutil.make_archive(tmp_path / "packed" / "set", kind, tmp_path, "set")
    data = read(path)
    assert data.sha256 == read(folder).sha256 == read(tmp_path / "packed").sha256
    assert levels(data, "test") == {3: "b"}
    assert not provide_files(data) and not list(tmp_path.glob("cache/**/train"))


def test_a_table_in_an_archive(tmp_path):
    files = {"iris/iris.csv": b"a,label\n1,x\n2,y\n", "iris/README": b"Irises"}
    assert read(pack(tmp_path / "a.zip", files)).classes == ("x", "y")


@both
@pytest.mark.parametrize("name", ["../out", "set/../../out", "..\\out", "{}/out", "set/C:out"])
def test_no_member_is_written_elsewhere(kind, name, tmp_path):
    path = pack(tmp_path / f"a.{kind}", FILES | {name.format(tmp_path): b"x"})
    with pytest.raises(BadInput, match="leads out of its folder"):
        read(path)
    assert not list(tmp_path.rglob("*out"))


@both
def test_links_are_neither_made_nor_followed(kind, tmp_path):
    outside = write_files(tmp_path / "outside", {"own.png": 99})
    links = (("set/c", str(outside)), ("set/a/own.png", str(outside / "own.png")))
    data = read(pack(tmp_path / f"a.{kind}", FILES | {"set/c/new.txt": b"x"}, links))
    assert sorted(levels(data)) == [0, 1, 2, 3] and "skipped: set/c, set/a/own.png" in said(data)
    assert [path.name for path in outside.iterdir()] == ["own.png"]


@both
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MOST_MEMBERS", 4, "over 4 members"), ("MOST_BYTES", 10**6, "over 1.0 MB, which is the")],
)
def test_limits(kind, limit, value, message, tmp_path, monkeypatch):
    monkeypatch.setattr(archives if limit == "MOST_MEMBERS" else raw, limit, value)
    assert read(pack(tmp_path / f"a.{kind}", FILES)).samples == 4
    with pytest.raises(BadInput, match=message):
        read(pack(tmp_path / f"b.{kind}", FILES | {"zeros": bytes(10**6)}))


@both
def test_an_archive_cannot_fill_the_disk(kind, tmp_path, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(BadInput, match="half of the cache's free space"):
        read(pack(tmp_path / f"a.{kind}", FILES | {"zeros": bytes(600_000)}))


@both
@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FILES | {"set/a": b"x"}, "set/a, which cannot be a file"),
        (FILES | {"x" * 300: b"x"}, "cannot be a file"),
        (FILES | {"a/" * 60 + "x": b"x"}, "folders deep"),
        (FILES | {"set/a/9.png": b"x"}, r"a\.(zip|tar)/set/a/9\.png is damaged"),
        ({"inner.zip": b"PK\5\6" + bytes(18)}, "an archive inside an archive"),
        ({"a.csv": b"1", "b.csv": b"2"}, "several data files.*unpack it first"),
        ({"train.zip": b"1", "test.zip": b"2", "submission.csv": b"3"}, "unpack them if"),
    ],
)
def test_a_refusal_names_the_archive(kind, files, message, tmp_path):
    with pytest.raises(BadInput, match=message) as error:
        read(pack(tmp_path / f"a.{kind}", files))
    assert f"a.{kind}" in str(error.value) and "cache" not in str(error.value)


def test_a_tar_that_ends_between_members_is_cut_off(tmp_path):
    path = pack(tmp_path / "a.tar", FILES)
    path.write_bytes(path.read_bytes()[: 3 * 1024])
    with pytest.raises(BadInput, match="cut off"):
        read(path)


def test_a_tar_header_is_not_read_into_memory(tmp_path):
    info = tarfile.TarInfo("name")
    info.type, info.size = tarfile.GNUTYPE_LONGNAME, 10**9
    (tmp_path / "a.tgz").write_bytes(gzip.compress(info.tobuf()))
    with pytest.raises(BadInput, match="a header claims 1,000,000,000 bytes"):
        read(tmp_path / "a.tgz")


def test_a_password_and_a_repeated_member(tmp_path):
    path = pack(tmp_path / "a.zip", FILES | {"set//a/0.png": FILES["set/b/1.png"]})
    assert "twice, the last is read" in said(read(path))
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\1\2") + 8] |= 1
    path.write_bytes(content)
    with pytest.raises(BadInput, match="needs a password"):
        read(path)


@given(st.sampled_from(["zip", "tar"]), st.integers(0, 800), st.binary(min_size=1, max_size=4))
def test_any_damage_is_read_or_refused(tmp_path_factory, kind, place, junk):
    path = pack(tmp_path_factory.mktemp("packed") / f"a.{kind}", FILES)
    whole = path.read_bytes() if kind == "zip" else gzip.compress(path.read_bytes(), mtime=0)
    place %= len(whole)
    path.write_bytes(whole[:place] + junk + whole[place + len(junk) :])
    try:
        data = read(path)
        assert data.samples == 4 or len(data.notices) > 1
    except BadInput as error:
        assert path.name in str(error)
