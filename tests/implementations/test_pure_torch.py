import numpy as np
import pytest
import torch

from pure_torch.trainer import Trainer
from pure_torch.training import mean_loss
from suite.errors import Unavailable
from suite.frameworks.torch import runtime
from suite.models.weights import initial_weights
from suite.workers.events import Stopwatch
from tests.running import plan


def trainer(contender, device, **flags):
    planned = plan(contender, **flags)
    return Trainer(planned.workload, device, planned.contenders[0].options)


def one_epoch(built):
    return mean_loss(built.program.step, built.pipeline.batches(0))


@pytest.mark.parametrize(
    "options", ["", "tuned,fused=off", "pipeline=per_sample", "pipeline=batch_sampler"]
)
def test_an_epoch_neither_reads_the_device_nor_leaves_a_tensor_on_the_host(options):
    """On the meta device both raise, as they would stall or fail on a GPU."""
    loss = one_epoch(trainer(f"pure_torch:{options}", "meta"))
    assert loss.is_meta
    with pytest.raises(RuntimeError):
        loss.item()


def test_the_device_has_finished_before_the_clock_stops(monkeypatch):
    events = []
    monkeypatch.setattr(torch.accelerator, "synchronize", events.append)
    monkeypatch.setattr("pure_torch.trainer.synchronize", lambda _: runtime.synchronize("cuda:1"))
    trainer("pure_torch", "cpu", model="mlp").fit(
        1, Stopwatch(lambda e: events.append(type(e).__name__))
    )
    assert events == ["Waiting", "cuda:1", "Epoch"]


def test_the_epochs_loss_is_weighted_by_batch_size():
    built = trainer("pure_torch", "cpu", model="mlp", samples=33, learning_rate=1e-12)
    built.set_weights(initial_weights(built.workload.model, 0))
    x, y = built.workload.data.read_batch(np.arange(33)).arrays.values()
    wanted = torch.nn.functional.cross_entropy(torch.tensor(built.predict(x)), torch.tensor(y))
    assert one_epoch(built).item() == pytest.approx(wanted.item(), rel=1e-5)


@pytest.mark.parametrize(("precision", "allowed"), [("tf32", True), ("float32", False)])
def test_tf32_follows_the_precision_on_cuda(precision, allowed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(runtime, "try_device", lambda device: None)
    planned = plan("pure_torch", precision=precision)
    runtime.configure(planned.workload, "cuda:0", planned.contenders[0].options)
    assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == allowed


def test_compiling_says_what_it_lacks(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    planned = plan("pure_torch:compile", "pure_torch:compile=cudagraphs")
    assert planned.contenders[1].unavailable == "compile=cudagraphs is for cuda only"
    with pytest.raises(Unavailable, match="compiler"):
        runtime.configure(planned.workload, "cpu", planned.contenders[0].options)
