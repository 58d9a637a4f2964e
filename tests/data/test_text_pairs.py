"""Tables of source and target texts."""

import numpy as np
import pandas as pd
import pytest

from suite import BadInput
from suite.contract import IGNORED
from suite.engine.engine import Engine
from tests.data.files import read
from tests.running import plan

PAIRS = pd.DataFrame(
    {
        "id": range(6),
        "english": ["one cat", "two dogs", "a red house", "the sun", "we run", "it rains"],
        "german": ["eine Katze", "zwei Hunde", "ein rotes Haus", "die Sonne", "wir laufen", None],
    }
)


def test_the_later_text_is_the_target_and_its_padding_does_not_count():
    data = read(PAIRS, task="text_to_text")
    batch = data.split("train")
    assert not batch.targets and data.shape == (11,) and data.samples == 5
    assert (batch.inputs["labels"] != IGNORED).sum(1).tolist() == [10, 10, 14, 9, 10]
    assert batch.inputs["x"][0, 2] == batch.inputs["labels"][0, 0]  # Both are "e".
    swapped = read(PAIRS, task="text_to_text", label="english").split("train").inputs
    assert np.array_equal(swapped["x"] * swapped["attention_mask"], batch.inputs["labels"].clip(0))


def test_one_column_of_text_is_refused():
    with pytest.raises(BadInput, match="lacks two columns of text"):
        read(PAIRS[["id", "english"]], task="text_to_text")


@pytest.mark.slow
@pytest.mark.pretrained
def test_t5_trains_on_such_a_table_without_a_flag():
    planned = plan(
        "pure_torch", model="hf:google-t5/t5-small", data=PAIRS, samples=None, batch_size=2
    )
    assert planned.workload.task.name == "text_to_text"
    assert [c.reason or c.status for c in Engine().check(planned).contenders] == ["ok"]
