"""A port predicts what its original predicts, or is refused with the difference."""

import pytest

from suite.engine.record import new_results
from suite.report.subject import subject
from tests.models.translate.translating import checked_port, noise, port_pair
from tests.parity.inspecting import (
    function,
    in_keras,
    in_torch,
    keras_function,
    nothing,
    plan_here,
    verdict,
)

SHAPE = "28x28x1"


def torch_layer(call):
    return lambda nn: [function(call)]


def keras_layer(call):
    return lambda layers: [keras_function(call)]


def drop_path(layer, x):
    import torch

    return x / 0.8 * (0.8 + torch.rand(len(x), 1, 1, 1)).floor() if layer.training else x


def always_dropping(layer, x):
    import torch

    return torch.nn.functional.dropout(x, 0.5)


SHARPEN = {
    "torch": in_torch(torch_layer(lambda layer, x: x * 4 if layer.training else x)),
    "keras": in_keras(keras_layer(lambda k, layer, x, training: x * 4 if training else x)),
}
LOG_SOFTMAX_LAST = torch_layer(lambda layer, x: x if layer.training else x.log_softmax(1))


@pytest.mark.parametrize(
    ("api", "build"),
    [
        *SHARPEN.items(),
        ("keras", in_keras(lambda layers: [layers.AlphaDropout(0.2)])),
    ],
)
def test_a_layer_that_acts_only_in_training_does_so_in_the_port(api, build):
    text = checked_port(api, build, noise(SHAPE))
    assert ("ByMode(" if api == "torch" else "if self.training else") in text


def test_dropping_samples_by_a_rounded_draw_is_dropout():
    assert "Dropout(" in checked_port("torch", in_torch(torch_layer(drop_path)), noise(SHAPE))


def test_dropout_that_stays_on_in_inference_does_so_in_the_port():
    both = in_torch(lambda nn: [function(always_dropping), nn.Dropout(0.25)])
    text = checked_port("torch", both, noise(SHAPE))
    assert "AlwaysDropout(0.5" in text and "layers.Dropout(0.25" in text
    on = keras_layer(lambda k, layer, x, training: k.random.dropout(x, 0.5, seed=layer.seeds))
    assert "functional.dropout(x, 0.5)" in checked_port("keras", in_keras(on), noise(SHAPE))


@pytest.mark.parametrize(
    ("api", "build", "cause"),
    [
        ("torch", in_torch(nothing, LOG_SOFTMAX_LAST), "log_softmax(1) in layer 3 (Custom) only"),
        (
            "keras",
            in_keras(keras_layer(lambda k, layer, x, training: x if training else k.ops.tanh(x))),
            "Keras runs tanh() in custom (Custom) only in inference",
        ),
    ],
)
def test_any_other_difference_leaves_the_model_without_a_port(api, build, cause):
    model = port_pair(api, build, noise(SHAPE))
    assert not model.generated and [*model.code] == [api]
    assert cause in model.untranslated


def test_hand_written_ports_are_compared_in_inference_mode():
    always = in_keras(keras_layer(lambda k, layer, x, training: x * 4))
    assert verdict(*SHARPEN.values()) == "same"
    assert "torch runs mul(4) in layer 1 (Custom) only in training" in verdict(
        SHARPEN["torch"], always
    )
    dropping = in_torch(torch_layer(always_dropping)), in_keras(lambda k: [k.Dropout(0.5)])
    assert "more random numbers in inference mode, in layer 1 (Custom)" in verdict(*dropping)


@pytest.mark.parametrize(("head", "says_so"), [(LOG_SOFTMAX_LAST, True), (None, False)])
def test_the_answer_says_when_only_the_logits_are_equal(head, says_so):
    ports = {"torch": in_torch(nothing, head), "keras": in_keras(nothing)}
    planned = plan_here("pure_torch", "keras_torch", **ports)
    assert not planned.workload.code("keras").mismatch
    assert ("equal only as logits" in subject([new_results(planned)])) == says_so
