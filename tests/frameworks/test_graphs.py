"""`graph`, with a double in place of CUDA."""

import contextlib
import random
from dataclasses import replace
from inspect import unwrap

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from suite.contract.registry import implementation
from suite.errors import Unavailable
from suite.frameworks.torch import graphs
from suite.models.weights import initial_weights
from suite.plan.devices import DeviceChoice
from suite.workers.bootstrap import start
from suite.workers.events import Epoch, Stopwatch
from tests.frameworks.graph_double import CpuCapturer
from tests.models.task_models import plan_task
from tests.parity.inspecting import in_keras, in_torch, inspect, plan_here
from tests.running import GPU, checks_here, failed, plan

EVERY_LAYER = "tests/fixtures/model-v1.toml"
both = pytest.mark.parametrize("name", ["pure_torch", "keras_torch"])
CudaCapturer = graphs.CudaCapturer


@pytest.fixture(autouse=True)
def double(monkeypatch):
    """Plans are made for a GPU, and then carried out on the CPU."""
    monkeypatch.setattr(graphs, "CudaCapturer", CpuCapturer)
    monkeypatch.setattr("suite.plan.planner.find_device", lambda *_: DeviceChoice(GPU))
    yield
    import keras

    keras.config.set_dtype_policy("float32")


def graphed(contender, plan=plan, **flags):
    planned = plan(contender, data="sample", **flags)
    assert planned.contenders[0].options["graph"] and not planned.contenders[0].unavailable
    return replace(planned, device=replace(GPU, id="cpu"))


def trained(planned, epochs, **options):
    """Its weights, its epochs' losses and what the capturer had done by the end of each."""
    contender, workload = planned.contenders[0], planned.workload
    options, api = contender.options | options, implementation(contender.implementation).api
    trainer = start(contender.implementation, workload, "cpu", options)[1](workload, "cpu", options)
    trainer.set_weights(initial_weights(workload.model, 0, api))
    losses, logs = [], []

    def note(event):
        if isinstance(event, Epoch):
            losses.append(event.loss)
            graphs = vars(trainer.model).get("graphs") or vars(trainer.program).get("step")
            logs.append(list(unwrap(graphs).capturer.log) if options["graph"] else [])

    trainer.fit(epochs, Stopwatch(note))
    assert trainer.readback().steps == epochs * workload.steps_per_epoch
    return trainer.get_weights(), losses, logs


@both
@pytest.mark.parametrize(
    "flags",
    [
        {"optimizer": "sgd", "model": EVERY_LAYER},
        {"optimizer": "adamw", "model": EVERY_LAYER},
        {"precision": "bfloat16", "batch_size": 8},
        {},
    ],
    ids=str,
)
def test_the_cuda_preset_passes_parity(name, flags):
    assert not failed(checks_here(graphed(f"{name}:tuned", **flags)))


@both
@pytest.mark.parametrize("kind", ["binary", "multilabel", "two targets", "void"])
def test_the_other_losses_are_replayed_on_augmented_batches(name, kind, images):
    planned = plan_task(kind, images, f"{name}:graph", augment="flip,crop")
    assert not failed(checks_here(replace(planned, device=replace(GPU, id="cpu"))))


@both
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_recipe_is_replayed_and_its_schedule_is_not_frozen(name, optimizer):
    recipe = {"lr_schedule": "cosine", "warmup_steps": 9, "clip_norm": 1, "label_smoothing": 0.1}
    flags = {"model": "mlp", "optimizer": optimizer, "class_weights": "balanced", **recipe}
    assert not failed(checks_here(graphed(f"{name}:tuned", **flags)))
    (accumulating,) = plan(f"{name}:graph", data="sample", accumulate=2).contenders
    assert "cannot replay --accumulate" in accumulating.unavailable


def test_a_learning_rate_that_is_frozen_on_the_host_fails_parity(monkeypatch):
    create = torch.optim.Adam
    monkeypatch.setattr(torch.optim, "Adam", lambda own, lr, **k: create(own, float(lr), **k))
    assert "update_norm" in failed(checks_here(graphed("pure_torch:graph", lr_schedule="cosine")))


def test_loss_scaling_is_replayed_in_pure_torch():
    assert not failed(checks_here(graphed("pure_torch:graph", precision="float16", batch_size=8)))


@both
@pytest.mark.parametrize(("samples", "captures"), [(20, 1), (32, 1), (40, 2), (64, 1), (104, 2)])
def test_every_capture_is_in_the_first_epoch_and_changes_nothing(name, samples, captures):
    planned = graphed(f"{name}:graph,fused", model="mlp", samples=samples)
    weights, losses, (first, _, last) = trained(planned, 3)
    assert first.count("capture") == captures
    assert last[len(first) :] == ["replay"] * 2 * planned.workload.steps_per_epoch
    eager_weights, eager_losses, _ = trained(planned, 3, graph=False, fused=name == "pure_torch")
    assert losses == pytest.approx(eager_losses, rel=1e-5)
    for key, values in weights.items():
        np.testing.assert_allclose(values, eager_weights[key], atol=1e-6)


def test_a_step_count_that_is_frozen_on_the_host_fails_parity(monkeypatch):
    class CountingAdam(torch.optim.Adam):
        count = 0

        def step(self):
            self.count += 1
            for weight in self.param_groups[0]["params"]:
                m, v = self.state[weight].setdefault("moments", torch.zeros(2, *weight.shape))
                m.lerp_(weight.grad, 0.1), v.lerp_(weight.grad**2, 0.001)
                root = (v / (1 - 0.999**self.count)).sqrt() + self.defaults["eps"]
                weight.data -= self.defaults["lr"] / (1 - 0.9**self.count) * m / root

    monkeypatch.setattr(torch.optim, "Adam", CountingAdam)
    assert not failed(checks_here(replace(graphed("pure_torch:graph"), contenders=eager())))
    assert "update_norm" in failed(checks_here(graphed("pure_torch:graph")))


def eager():
    return plan("pure_torch", data="sample").contenders


def test_an_epsilon_that_is_frozen_on_the_host_shows(monkeypatch):
    """This is why Keras' `fused` Adam is not used in a graph."""
    monkeypatch.setattr("keras_torch.program.keras_torch_fuses", lambda *_: True)
    planned = graphed("keras_torch:graph", model="mlp")
    optimizer = replace(planned.workload.optimizer, epsilon=1e-3)
    planned = replace(planned, workload=replace(planned.workload, optimizer=optimizer))
    assert "update_norm" in failed(checks_here(planned))
    (contender,) = planned.contenders
    contender = replace(contender, options=contender.options | {"graph": False})
    assert not failed(checks_here(replace(planned, contenders=(contender,))))


@both
def test_a_stale_input_buffer_fails_parity(name, monkeypatch):
    capture = CpuCapturer.capture

    def unconnected(self, step, inputs):
        return replace(capture(self, step, inputs), inputs=[inputs[0].clone(), inputs[1]])

    monkeypatch.setattr(CpuCapturer, "capture", unconnected)
    assert "update_vector" in failed(checks_here(graphed(f"{name}:graph", model="mlp")))


def test_a_dropout_mask_that_is_frozen_fails_parity(monkeypatch):
    def on_the_host(self, x):
        return x * torch.full((), random.uniform(0.5, 1.5)) if self.training and self.p else x

    monkeypatch.setattr(nn.Dropout, "forward", on_the_host)
    assert "randomness" in failed(checks_here(graphed("pure_torch:graph")))


def test_keras_own_reduction_cannot_be_captured_and_the_reason_is_given(monkeypatch):
    monkeypatch.setattr("keras_torch.graphs.capturable", lambda loss: loss)
    with pytest.raises(Unavailable, match=r"copies values from the host.*Add graph=off"):
        trained(graphed("keras_torch:graph", model="mlp"), 1)


class Doing(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action, self.calls = action, 0

    def forward(self, x):
        self.calls += 1
        return self.action(x, self.calls)


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (lambda x, calls: x * 2 if x.sum() > 1e9 else x, "reads a tensor's value"),
        (lambda x, calls: x * random.uniform(0.9, 1.1), "random numbers in Python"),
        (lambda x, calls: x * np.random.uniform(0.9, 1.1), "random numbers in Python or NumPy"),
        (lambda x, calls: x * (1 + 1e-9 * calls), "changes from step to step"),
        (lambda x, calls: x * torch.tensor([1.0]), "copies values from the host"),
        (lambda x, calls: x + 0 * x[x > 0].sum(), "shape depends on the data"),
        (lambda x, calls: x + torch.randn(x.shape).to(x.device), "copies values from the host"),
        (lambda x, calls: x * torch.tensor(2.0, device=x.device), "copies values from the host"),
        (lambda x, calls: x[:, torch.randperm(6, device=x.device)] * torch.tensor(2.0), None),
    ],
)
def test_work_on_the_host_is_found_in_a_users_model(action, reason):
    model = inspect(in_torch(lambda nn: [Doing(action), nn.BatchNorm2d(6), nn.Dropout()]))
    found = model.code["torch"].host_work
    assert reason in found if reason else found is None


def test_what_cannot_be_captured_is_dropped_from_the_preset_or_unavailable():
    seeded = in_keras(lambda layers: [layers.Dropout(0.5, seed=1)])
    planned = plan_here("keras_torch:tuned", "keras_torch:graph", keras=seeded, data="sample")
    tuned, asked = planned.contenders
    assert not tuned.options["graph"] and not tuned.unavailable
    assert asked.unavailable.startswith("graph cannot replay your model, which ")
    assert asked.unavailable in " ".join(planned.notices)
    half = plan("keras_torch:graph", "pure_torch:graph", precision="float16", data="sample")
    assert ["loss scaling" in (c.unavailable or "") for c in half.contenders] == [True, False]
    (own,) = plan("pure_torch:tuned,compile=cudagraphs", data="sample").contenders
    assert not own.options["graph"] and not own.unavailable


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("pure_torch", {"torch": in_torch(lambda nn: [nn.BatchNorm2d(6), nn.Dropout()])}),
        ("keras_torch", {"keras": in_keras(lambda L: [L.BatchNormalization(), L.Dropout(0.5)])}),
    ],
)
def test_an_ordinary_users_model_is_replayed(name, model):
    *_, logs = trained(graphed(f"{name}:tuned", plan_here, **model), 2)
    assert logs[-1].count("replay") == 4 + 7


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_a_hugging_face_model_is_replayed_since_it_reads_no_mask_during_a_capture(kind):
    import transformers

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(kind, vocab_size=99, pad_token_id=0, **sizes)
    data = pd.DataFrame({"text": ["a fine film", "dull"] * 8, "label": [1, 0] * 8})
    planned = plan_here(
        "pure_torch:tuned",
        torch=lambda: transformers.AutoModelForSequenceClassification.from_config(config),
        data=data,
        samples=None,
        batch_size=4,
    )
    assert "attention_mask" in planned.workload.data.input_names
    assert planned.contenders[0].options["graph"]
    *_, logs = trained(replace(planned, device=replace(GPU, id="cpu")), 1)
    assert "replay" in logs[-1]


def test_cuda_is_driven_in_the_order_that_ran_on_a_gpu(monkeypatch):
    calls = []

    class Stream:
        def __init__(self, name="side"):
            self.name = name

        def wait_stream(self, other):
            calls.append(f"{self.name} waits for {other.name}")

    @contextlib.contextmanager
    def inside(what):
        calls.append(what)
        yield
        calls.append("end")

    def capturing(graph, stream, capture_error_mode):
        return inside(f"capture on {stream.name}, {capture_error_mode}")

    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: Stream("main"))
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: inside(f"on {stream.name}"))
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graphs.Graph(None, (), None))
    monkeypatch.setattr(graphs.gc, "collect", lambda: calls.append("free old graphs"))
    capturer = CudaCapturer()
    capturer.warm_up(calls.append, ["step"])
    capturer.capture(calls.append, ["step"])
    assert calls == [
        *("side waits for main", "on side", "step", "end", "main waits for side"),
        *("free old graphs", "capture on side, thread_local", "step", "end"),
    ]
