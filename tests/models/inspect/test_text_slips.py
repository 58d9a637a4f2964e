"""Slips in a port of a language model, each of which must fail and be named."""

import numpy as np
import pytest

from suite.models.code.serialization import pack
from suite.models.inspect.inspection import inspect_models
from suite.plan.model_flags import source_for_data
from tests.data.files import read

WORDS, STEPS, WIDTH = 20, 8, 8


def in_torch():
    import torch
    from torch import nn

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.mix = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WIDTH)
            self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
            self.head = nn.Linear(WIDTH, WORDS, bias=False)
            self.head.weight = self.words.weight
            self.mix.requires_grad_(False)

        def forward(self, ids, attention_mask):
            x, later = self.mix(self.words(ids)), torch.ones(STEPS, STEPS).triu(1).bool()
            x = x + self.attention(x, x, x, attention_mask == 0, attn_mask=later)[0]
            return self.head(x), x

    return Decoder()


def in_keras(causal=True, masked=True, tied=True, frozen=True):
    import keras
    from keras import layers

    ids, mask = (keras.Input((STEPS,), dtype="int32", name=n) for n in ("ids", "attention_mask"))
    words = layers.ReversibleEmbedding(WORDS, WIDTH)
    x = layers.Dense(WIDTH, trainable=not frozen)(words(ids))
    allowed = mask[:, None] > (0 if masked else -1)
    x += layers.MultiHeadAttention(2, WIDTH // 2)(
        x, x, attention_mask=allowed, use_causal_mask=causal
    )
    head = layers.Dense(WORDS, use_bias=False, name="head")
    return keras.Model([mask, ids], words(x, reverse=True) if tied else head(x))


def difference(torch, keras, data):
    builders = {"torch": pack("torch_model", torch), "keras": pack("keras_model", keras)}
    model = inspect_models(
        {api: source_for_data(s, api, data) for api, s in builders.items()}, data
    )
    found = model.code["keras"].mismatch
    return found.explanation if found else model.unpaired or "same"


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ({}, "same"),
        (
            {"causal": False},
            "the Keras model sees later tokens, so it lacks the torch one's causal",
        ),
        ({"masked": False}, "the Keras model ignores its input attention_mask"),
        ({"tied": False}, "which may use words.weight again"),
        ({"frozen": False}, "frozen is True in torch"),
    ],
)
def test_a_slip_is_named_even_in_a_batch_without_padding(slip, words):
    ids = np.random.default_rng(0).integers(1, WORDS, (12, STEPS + 1))
    arrays = {"x": ids[:, :-1], "y": ids[:, 1:], "attention_mask": np.ones((12, STEPS), int)}
    data = read(arrays, extra_inputs="attention_mask")
    assert words in difference(in_torch, lambda: in_keras(**slip), data)


@pytest.mark.parametrize(
    ("masks", "words"), [(True, "same"), (False, "Keras model attends to pad")]
)
def test_padding_that_is_known_by_its_id(masks, words):
    def torch():
        from torch import nn

        class Mean(nn.Module):
            def __init__(self):
                super().__init__()
                self.words, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 2)

            def forward(self, ids):
                kept = (ids > 0)[..., None]
                return self.head((self.words(ids) * kept).sum(1) / kept.sum(1))

        return Mean()

    def keras():
        from keras import Sequential, layers

        words = layers.Embedding(WORDS, WIDTH, mask_zero=masks)
        return Sequential([words, layers.GlobalAveragePooling1D(), layers.Dense(2)])

    ids = np.random.default_rng(0).integers(1, WORDS, (12, STEPS))
    assert words in difference(torch, keras, read((ids, np.arange(12) % 2), inputs="tokens"))
