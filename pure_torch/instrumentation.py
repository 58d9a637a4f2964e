"""What epochbench asks of a trainer besides training: weights, outputs and read-backs."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO
from unittest import mock

import numpy as np
import torch
from torch import nn

from pure_torch.model import found_no_small_maps, options_of
from pure_torch.pipeline import Pipeline
from suite.contract import Batch, Clock, Options, Readback, Unavailable, Weights, Workload
from suite.contract.loader import Variant
from suite.contract.profile import LOSS, UPDATE
from suite.frameworks.torch import runtime
from suite.frameworks.torch.op_counter import OpCounter
from suite.frameworks.torch.profiler import TorchProfiler, marking_modules
from suite.frameworks.torch.replicas import replicas_of
from suite.frameworks.torch.tensors import call_model, channels_last, to_tensors
from suite.frameworks.torch.weights import View
from suite.profiling.scopes import Scopes


class Instrumented:
    # The trainer builds these.
    pipeline: Pipeline
    model: nn.Module
    weight_views: Callable[[], Iterator[View]]
    idle: list[str]
    #: The variables that the two programs of `program.py` have left.
    program: Any
    predictor: Any

    def __init__(self, workload: Workload, device: str, options: Options) -> None:
        self.workload, self.device, self.options = workload, device, options
        self.steps = self.loaded = 0
        self.predicts = False

    @property
    def optimizers(self) -> list[Any]:
        """Those of the step's updates, in their order."""
        found = vars(self.program).values()
        return [each for each in found if isinstance(each, torch.optim.Optimizer)]

    @property
    def optimizer(self) -> Any:
        return self.optimizers[0]

    def load(self, epochs: int, clock: Clock) -> None:
        for epoch in range(epochs):
            clock.start()
            self.loaded += sum(1 for _ in self.pipeline.batches(epoch))
            runtime.synchronize(self.device)
            clock.stop(None)

    def profiler(self) -> TorchProfiler:
        source = self.pipeline.source
        return TorchProfiler(
            self.workload, "torch", self.device, self.options, source, self._marking
        )

    @contextmanager
    def _marking(self, scopes: Scopes) -> Iterator[None]:
        clip = scopes.around(UPDATE, nn.utils.clip_grad_norm_)
        with (
            marking_modules(self.model, self.workload, scopes),
            mock.patch.object(self.program, "loss_of", scopes.around(LOSS, self.program.loss_of)),
            mock.patch.object(nn.utils, "clip_grad_norm_", clip),
        ):
            yield

    def vary_loader(self, variant: Variant) -> None:
        self.pipeline.source.vary(variant)

    def predict(self, x: Any) -> np.ndarray:
        return channels_last(self._logits(x)).float().cpu().numpy()

    @contextmanager
    def predicting(self) -> Iterator[None]:
        with torch.inference_mode(), self.predictor.autocast:
            yield

    def request(self, x: Any) -> Callable[[], np.ndarray]:
        self.predicts, tensors = True, to_tensors(Batch.of(x, {}), channels_first=True).x
        return partial(self.predictor.answer, tensors)

    def alternatives(self, x: Any) -> dict[str, Callable[[], np.ndarray]]:
        return {}

    def _logits(self, x: Any) -> torch.Tensor:
        """A training never runs torch's fused Transformer layer, so that is kept out of it."""
        self.model.eval()
        fused = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(fused and self.workload.inference)
        try:
            with torch.no_grad(), self.predictor.autocast:
                outputs = call_model(self.model, to_tensors(Batch.of(x, {}), True, self.device).x)
                return torch.stack(outputs) if isinstance(outputs, list) else outputs
        finally:
            torch.backends.mha.set_fastpath_enabled(fused)

    def set_weights(self, weights: Weights) -> None:
        for name, _, view in self.weight_views():
            view.copy_(torch.from_numpy(weights[name]).reshape(view.shape))

    def get_weights(self) -> Weights:
        return {
            name: np.array(view.cpu().float().numpy()).reshape(shape)
            for name, shape, view in self.weight_views()
        }

    def save_weights(self, file: BinaryIO) -> None:
        torch.save({name: each.cpu() for name, each in self.model.state_dict().items()}, file)

    def replica_weights(self) -> list[Weights]:
        return [self.get_weights()]

    def batches_seen(self) -> list[tuple[np.ndarray, ...]]:
        return self.pipeline.seen

    def readback(self) -> Readback:
        group, has_run = self.optimizer.param_groups[0], self.steps > 0 or self.predicts
        graphs = inspect.unwrap(self.program.step)
        options = runtime.options_in_effect(self.options, self.pipeline.source, graphs, has_run)
        if "fused" in group and not self.options["graph"]:  # A graph is fused in any case.
            options["fused"] = bool(group["fused"])
        wanted = self.workload.optimizer
        decay = 0.0 if wanted.own_class else _decay(group)
        unfused = ["fused"] if self.options["fused"] and "fused" not in group else []
        return Readback(
            device=runtime.device_of(next(self.model.parameters())),
            learning_rate=float(group["lr"]),
            optimizer=_settings(group) if wanted.is_usual else {},
            groups=self._groups() if wanted.others else {},
            convention=getattr(self.optimizer, "convention", ""),
            decayed=self._decayed() if decay and not wanted.others else {},
            weight_decay=decay,
            dropout_rates=[m.p for m in self.model.modules() if isinstance(m, nn.Dropout) and m.p],
            compute_type=str(self._compute_type()).removeprefix("torch."),
            tf32=runtime.tf32_allowed(),
            compiled=has_run and runtime.has_compiled(self.options),
            steps=self.steps,
            loaded=self.loaded,
            trained_on=getattr(self.pipeline.source, "trained_on", None),
            replicas=replicas_of(self.program.model),
            options=options | options_of(self.model),
            idle=[*dict.fromkeys(self.idle + found_no_small_maps(self.options) + unfused)],
            approximates=self.device.startswith("cuda") and self._fuses_gelu(),
        )

    def _fuses_gelu(self) -> bool:
        """On CUDA, the fused Transformer layer that torch has for inference approximates GELU."""
        layers = (m for m in self.model.modules() if isinstance(m, nn.TransformerEncoderLayer))
        return self.predicts and any(layer.activation_relu_or_gelu == 2 for layer in layers)

    def _groups(self) -> dict[str, list[tuple[int, float, float]]]:
        names = {view.data_ptr(): name for name, _, view in self.weight_views() if view.numel()}
        found: dict[str, list[tuple[int, float, float]]] = {}
        for update, optimizer in enumerate(self.optimizers):
            for group in optimizer.param_groups:
                for name in filter(None, (names.get(each.data_ptr()) for each in group["params"])):
                    found.setdefault(name, []).append((update, float(group["lr"]), _decay(group)))
        return found

    def _decayed(self) -> dict[str, bool]:
        return {name: decay > 0 for name, ((_, _, decay), *_) in self._groups().items()}

    def _compute_type(self) -> torch.dtype:
        """The type of most of the arithmetic or, where that cannot be counted, of the outputs."""
        x = self.workload.data.split("train").take(slice(2)).x
        with suppress(Unavailable), OpCounter() as counter:
            self._logits(x)
            if counter.flops:
                return counter.flops_by_type.most_common(1)[0][0]
        return self._logits(x).dtype


def _decay(group: dict[str, Any]) -> float:
    return float(group.get("shrinking", group.get("weight_decay", 0.0)))


def _settings(group: dict[str, Any]) -> dict[str, float]:
    names = {"momentum": "momentum", "nesterov": "nesterov", "eps": "epsilon", "alpha": "rho"}
    betas = dict(zip(("beta1", "beta2"), group.get("betas", ()), strict=False))
    return betas | {ours: float(group[key]) for key, ours in names.items() if key in group}
