import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from suite import BadInput
from tests.data.files import read, write_files


def shards(folder, *texts, split="train"):
    return write_files(folder, {f"{split}-part{n}.csv": text for n, text in enumerate(texts)})


def test_every_shard_is_read_in_order(tmp_path):
    texts = [f"x,label\n{n}.5,a\n{n}.25,b\n" for n in range(4)]
    data = read(shards(shards(tmp_path, *texts[:2]), *texts[2:], split="test"))
    assert data.array("raw_train").ravel().tolist() == [0.5, 0.25, 1.5, 1.25]
    assert data.array("raw_test").ravel().tolist() == [2.5, 2.25, 3.5, 3.25]


def test_a_shard_with_other_columns_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"part1\.csv lacks 'x'"):
        read(shards(tmp_path, "x,label\n1,a\n5,b\n", "z,label\n1,a\n5,b\n"))


def test_shards_are_surveyed_together_whatever_their_order_of_columns(tmp_path):
    texts = "x,site,label\n,up,a\n,up,b\n", "label;site;x\na;down;1,5\nb;up;2,5\n"
    data = read(shards(tmp_path, *texts))
    assert data.array("raw_train").tolist() == [[2, 0, 1], [2, 0, 1], [1.5, 1, 0], [2.5, 0, 1]]
    assert data.inputs == "table"


def test_parquet_shards_must_name_the_same_classes(tmp_path):
    def shard(number, names):
        features = {"label": {"_type": "ClassLabel", "names": names}}
        noted = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table({"ids": [[7] * (number + 1)], "label": [number]}, metadata=noted)
        pq.write_table(table, tmp_path / f"{number}.parquet")

    shard(0, ["a", "b"]), shard(1, ["a", "b"])
    assert read(tmp_path).array("raw_train").tolist() == [[7, 0], [7, 7]]
    shard(1, ["b", "a"])
    with pytest.raises(BadInput, match=r"1\.parquet names other classes"):
        read(tmp_path)
