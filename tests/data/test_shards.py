import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from suite import BadInput
from suite.data.raw import Flags
from suite.data.readers.table_files import read_table_files


def shards(folder, *texts):
    paths = [folder / f"{number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


def test_every_shard_is_read_in_order(tmp_path):
    paths = shards(tmp_path, *(f"x,label\n{n}.5,a\n{n}.25,b\n" for n in range(4)))
    raw = read_table_files(paths[:2], paths[2:], Flags(), tmp_path)
    assert next(raw.train.x.chunks()).ravel().tolist() == [0.5, 0.25, 1.5, 1.25]
    assert next(raw.test.x.chunks()).ravel().tolist() == [2.5, 2.25, 3.5, 3.25]


def test_a_shard_with_other_columns_is_refused(tmp_path):
    paths = shards(tmp_path, "x,label\n1,a\n5,b\n", "z,label\n1,a\n5,b\n")
    with pytest.raises(BadInput, match=r"1\.csv has other columns than .*0\.csv"):
        read_table_files(paths, [], Flags(), tmp_path)


def test_shards_are_surveyed_together_whatever_their_order_of_columns(tmp_path):
    paths = shards(tmp_path, "x,site,label\n,up,a\n,up,b\n", "label;site;x\na;down;1,5\nb;up;2,5\n")
    raw = read_table_files(paths, [], Flags(), tmp_path)
    features = [[2, 0, 1], [2, 0, 1], [1.5, 1, 0], [2.5, 0, 1]]
    assert next(raw.train.x.chunks()).tolist() == features and raw.inputs == "table"


def test_parquet_shards_must_name_the_same_classes(tmp_path):
    def shard(number, names):
        features = {"label": {"_type": "ClassLabel", "names": names}}
        noted = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table({"ids": [[7] * (number + 1)], "label": [number]}, metadata=noted)
        pq.write_table(table, tmp_path / f"{number}.parquet")
        return tmp_path / f"{number}.parquet"

    raw = read_table_files([shard(0, ["a", "b"]), shard(1, ["a", "b"])], [], Flags(), tmp_path)
    assert next(raw.train.x.chunks()).tolist() == [[7, 0], [7, 7]]
    with pytest.raises(BadInput, match=r"1\.parquet names other classes"):
        read_table_files([shard(0, ["a", "b"]), shard(1, ["b", "a"])], [], Flags(), tmp_path)
