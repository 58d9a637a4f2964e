"""Text and token ids: for next-token prediction, as a column of a table, and with extra inputs."""

import json
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite import BadInput
from suite.contract.task import IGNORED, Task
from suite.data.export import export_arrays
from tests.data.files import read, said

LINES = ["Der Fluß wendet sich, früh am Tag,", "nach Norden.", "", "Dann wird er träge; und breit."]
BOOK = "\n".join(LINES * 20)
IDS = np.random.default_rng(0).choice([0, 3, 4, 9, 49], (12, 9))


def decoded(ids, text):
    return "".join(sorted(set(text))[number] for number in ids.ravel())


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_text_file_is_predicted_character_by_character(encoding, newline, tmp_path):
    (tmp_path / "book.txt").write_text(BOOK, encoding, newline=newline)
    data = read(tmp_path / "book.txt", max_length=16)
    assert data.task == Task("next_token", len(set(BOOK)), (16,)) and data.test_samples == 9
    size = data.samples * 16
    assert decoded(data.array("x_train"), BOOK) == BOOK[:size]
    assert decoded(data.array("y_train"), BOOK) == BOOK[1 : size + 1]
    assert decoded(data.array("x_test"), BOOK) == BOOK[size : size + 9 * 16]


def test_a_table_in_a_text_file_stays_a_table_and_a_short_text_is_refused(tmp_path):
    rows = ["colour,shape,label", *["red,round,apple", "yellow,long,banana"] * 10]
    (file := tmp_path / "fruit.txt").write_text("\n".join(rows))
    assert read(file).inputs == "table"
    assert read(file, task="next_token", max_length=8).inputs == "tokens"
    file.write_text("A few words.")
    with pytest.raises(BadInput, match=r"12 tokens.*lower --max-length"):
        read(file)


def test_next_token_targets_keep_their_numbers(tmp_path):
    targets = IDS[:, 1:].copy()
    targets[::2, -3:] = IGNORED
    data = read({"x_train": IDS[:, :-1], "y_train": targets})
    assert data.task == Task("next_token", 50, (8,), ignores=True)
    assert (data.array("y_train") == targets).all()
    export_arrays(data, tmp_path / "out.npz")
    assert read(tmp_path / "out.npz").sha256 == data.sha256
    with pytest.raises(BadInput, match="targets that are no ids"):
        read((IDS, IDS - 5), task="next_token")


def test_labels_that_repeat_the_ids_are_shifted():
    frame = pd.DataFrame({"input_ids": list(IDS), "labels": list(IDS)})
    y = read(frame).array("y_train")
    assert (y[:, :-1] == IDS[:, 1:]).all() and (y[:, -1] == IGNORED).all()


@pytest.mark.parametrize("kind", ["array", "column"])
def test_ids_without_targets_are_cut_into_windows(kind, tmp_path):
    np.save(tmp_path / "tokens.npy", IDS.ravel().astype(np.uint16))
    source = tmp_path / "tokens.npy" if kind == "array" else pd.DataFrame({"input_ids": list(IDS)})
    data = read(source, task="next_token", max_length=20)
    assert (data.array("y_train").ravel() == IDS.ravel()[1:101]).all() and data.vocabulary == 50


def test_a_column_of_text_is_padded_and_masked():
    frame = pd.DataFrame(
        {"who": "al", "review": ["bad", "a dab", None, "abd bad dab"], "label": [0, 1] * 2}
    )
    data = read(frame, inputs="tokens", max_length=8)
    assert data.input_names == ("x", "attention_mask") and data.vocabulary == 5
    assert data.array("x_train")[0].tolist() == [3, 2, 4, 0, 0, 0, 0, 0]
    assert data.array("attention_mask_train").sum(1).tolist() == [3, 5, 1, 8]


def test_extra_inputs_follow_their_rows_and_keep_their_types(tmp_path):
    labels = np.array([0, 1, np.nan] * 4)
    extra = {"attention_mask_train": IDS > 0, "age_train": np.arange(12.0)}
    np.savez(file := tmp_path / "set.npz", input_ids_train=IDS, labels_train=labels, **extra)
    assert read(file).possible_inputs == ("attention_mask", "age")
    batch = read(file, inputs="tokens", extra_inputs="age,attention_mask").split("train")
    assert [array.dtype.name for array in batch.inputs.values()] == ["int64", "float32", "bool"]
    assert (IDS[batch.inputs["age"].astype(int)] == batch.inputs["x"]).all() and batch.size == 8
    with pytest.raises(BadInput, match="lacks the input height"):
        read(file, extra_inputs="height")
    with pytest.raises(BadInput, match="a row for each sample"):
        read({"x": IDS, "y": np.arange(12) % 2, "age": np.ones(5)}, extra_inputs="age")


@given(st.integers(2, 50), st.integers(0, 100))
def test_guessing_among_n_tokens_has_a_perplexity_of_n(tokens, seed):
    y = np.random.default_rng(seed).integers(0, tokens, (3, 4))
    y[0, 1:] = IGNORED
    task, logits = Task("next_token", tokens + 1, (4,), ignores=True), np.zeros((3, 4, tokens + 1))
    logits[..., -1] = -50
    tally = task.score_terms(logits[:1], y[:1]) + task.score_terms(logits[1:], y[1:])
    assert math.isclose(task.score(tally), tokens)


def joined(records, tmp_path, **flags):
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records * 10)))
    return read(tmp_path / "t.jsonl", task="next_token", max_length=8, **flags)


def assert_starts_with(data, text):
    assert decoded(data.array("x_train"), text).startswith(text)


def test_all_texts_of_a_record_are_joined(tmp_path):
    records = [
        {"id": "x1", "instruction": "Add these", "input": "two, two", "output": "four", "votes": 3},
        {"id": "x2", "instruction": "Greet", "input": "", "output": "Hello to you", "votes": 1},
    ]
    data = joined(records, tmp_path)
    assert_starts_with(data, "Add these\ntwo, two\nfour\nGreet\nHello to you\n")
    assert "Left out: 'id', 'votes'" in said(data)
    data = joined(records, tmp_path, drop="input")
    assert_starts_with(data, "Add these\nfour\nGreet\nHello to you\n")


@pytest.mark.parametrize(("who", "what"), [("role", "content"), ("from", "value")])
def test_a_chats_messages_are_joined(who, what, tmp_path):
    turns = [{what: "Hi", who: "user"}, {who: "bot", what: "Yes?", "calls": [{"name": "wave"}]}]
    data = joined([{"system": "Be brief", "messages": turns}], tmp_path)
    assert_starts_with(data, "Be brief\nuser\nHi\nbot\nYes?\nwave\n")


@pytest.mark.parametrize("flags", [{"inputs": "tokens"}, {"task": "next_token"}])
def test_a_subset_of_many_texts_needs_little_memory(flags, tmp_path):
    text = "text,label\n" + "".join(f"{n} {'very ' * 24}good,{n % 2}\n" for n in range(40_000))
    (tmp_path / "t.csv").write_text(text)
    tracemalloc.start()
    try:
        assert read(tmp_path / "t.csv", samples=4, **flags).samples == 4
        assert tracemalloc.get_traced_memory()[1] < 8 * len(text)
    finally:
        tracemalloc.stop()
