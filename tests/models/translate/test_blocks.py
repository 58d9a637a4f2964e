"""What a model repeats is written once."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from suite.frameworks.program import run_text
from suite.models.translate import blocks
from tests.models.translate.translating import assert_ruff_passes, checked_port, noise, saved


class GatedUnit(nn.Module):
    def __init__(self, rate, scale=1.0):
        super().__init__()
        self.values, self.gates, self.drop = nn.Linear(6, 6), nn.Linear(6, 6), nn.Dropout(rate)
        self.values.weight.data *= scale

    def forward(self, x, first):
        return x + self.drop(self.values(x) * self.gates(first).sigmoid())


class Stack(nn.Module):
    def __init__(self, units):
        super().__init__()
        self.body, self.head = nn.ModuleDict({"units": nn.ModuleList(units)}), nn.Linear(6, 10)

    def forward(self, x):
        first = x.tanh()
        for unit in self.body.units:
            x = unit(x, first)
        return self.head(x)


def stack(depth):
    return checked_port("torch", lambda: Stack(GatedUnit(0.1) for _ in range(depth)), noise("6"))


def test_a_block_is_one_function_in_a_loop_whatever_the_depth(tmp_path):
    short, deep = stack(3), stack(30)
    assert deep.count("def gated_unit") == 1
    assert 'name=f"{name}_gates"' in deep and 'f"units_{n}"' in deep and "body" not in deep
    assert abs(deep.count("\n") - short.count("\n")) <= 8
    back = checked_port("keras", saved(short, tmp_path / "there.py"), noise("6"))
    saved(back, tmp_path / "back.py")
    assert_ruff_passes(tmp_path)


def test_numbers_that_differ_are_arguments_and_unlike_starts_stay_apart():
    def build():
        return Stack(GatedUnit(rate / 10, 8**-rate) for rate in range(1, 5))

    text = checked_port("torch", build, noise("6"))
    assert "each_rate in enumerate([" in text and "layers.Dropout(rate)" in text
    model = run_text(text).build()
    kernels = (model.get_layer(f"units_{n}_values").kernel.numpy() for n in (1, 3))
    assert 30 < np.divide(*map(np.std, kernels)) < 130


def test_a_repetition_without_a_class_is_a_block_too(tmp_path):
    def build():
        import keras
        from keras import layers

        x = inputs = keras.Input((6,))
        for _ in range(8):
            x = x + layers.Dense(6, "tanh", kernel_regularizer="l2")(layers.LayerNormalization()(x))
        return keras.Model(inputs, layers.Dense(10)(x))

    text = checked_port("keras", build, noise("6"))
    assert "nn.ModuleList(Block() for _ in range(" in text and text.count("nn.LayerNorm(") <= 2
    model = run_text(text).build()
    model(torch.ones(2, 6))
    kernels = [each for each in model.parameters() if each.shape == (6, 6)]
    assert torch.isclose(model.added_loss, 0.01 * sum(each.square().sum() for each in kernels))
    saved(text, tmp_path / "port.py")
    assert_ruff_passes(tmp_path)


def test_blocks_that_share_their_weights_keep_sharing_them():
    text = checked_port("torch", lambda: Stack([GatedUnit(0.0)] * 3), noise("6"))
    assert len(run_text(text).build().weights) == 6


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=6), max_size=4), st.integers(1, 9))
def test_repetitions_repeat_and_do_not_overlap(periods, count):
    shapes = [shape for period in periods for shape in period * count]
    found = blocks._repetitions(shapes, [1] * (len(shapes) + 1))
    places = [n for start, period, times in found for n in range(start, start + period * times)]
    assert len(places) == len(set(places))
    for start, period, times in found:
        assert times > 1 and shapes[start:][: period * times] == shapes[start:][:period] * times
    assert found or not any(len(period) * (count - 1) >= 12 for period in periods)
