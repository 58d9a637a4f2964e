"""An ordinary PyTorch training loop."""

from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np
import torch
from torch import nn

from pure_torch.model import build_model, options_of
from pure_torch.pipeline import Recorded, build_pipeline
from suite.contract import COMPUTE_TYPES, LOSS_SCALE, Clock, Options, Readback, Weights, Workload
from suite.errors import Unavailable
from suite.frameworks.torch import runtime
from suite.frameworks.torch.graphs import Replayed
from suite.frameworks.torch.loaders import to_tensor
from suite.frameworks.torch.losses import channels_last, loss_function
from suite.frameworks.torch.op_counter import Census
from suite.frameworks.torch.replicas import replicas_of, share_batch_norm
from suite.frameworks.torch.runtime import device_of, synchronize, tf32_allowed
from suite.frameworks.torch.weights import get_weights, set_weights


class Trainer:
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        self.workload, self.device, self.options = workload, device, options
        self.source = build_pipeline(workload, device, options)
        self.pipeline = Recorded(self.source) if record else self.source
        self.model, self.views = build_model(workload.model, options)
        self.model.to(device)
        self.criterion = loss_function(workload.task)
        if options["layout"] == "channels_last":
            self.model.to(memory_format=torch.channels_last)
        self.forward = self.model
        if workload.replicas.sync_batch_norm:
            self.model = share_batch_norm(self.model, device)
        if workload.replicas:
            self.forward = nn.parallel.DistributedDataParallel(self.model)
        graph = options["graph"]
        self.optimizer = build_optimizer(self.model, workload, options["fused"] or graph, graph)
        kind, compute_type = torch.device(device).type, COMPUTE_TYPES[workload.precision]
        self.autocast: AbstractContextManager[object] = nullcontext()
        if compute_type != "float32":
            # A cast weight from autocast's cache would not be made anew in a replay.
            self.autocast = torch.autocast(
                kind, getattr(torch, compute_type), cache_enabled=not graph
            )
        self.scaler = torch.amp.GradScaler(kind, LOSS_SCALE, enabled=compute_type == "float16")
        if options["compile"] != "off":
            self._compile(mode="reduce-overhead" if options["compile"] == "cudagraphs" else None)
        self.step = Replayed(self.train_step, workload) if graph else self.train_step
        self.steps = self.loaded = 0

    def loss(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.criterion(self.forward(x), y)

    def train_step(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad()
        with self.autocast:
            loss = self.loss(x, y)
        self.scaler.scale(loss).backward()  # The scaler only acts in float16.
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()

    def train_epoch(self, epoch: int) -> torch.Tensor:
        """The mean loss, left on the device: reading it in every step would stall a GPU."""
        self.model.train()
        total = torch.zeros((), device=self.device)
        for x, y in self.pipeline.batches(epoch):
            total.add_(self.step(x, y), alpha=len(y))
            self.steps += 1
        return total / self.workload.epoch_rows

    def fit(self, epochs: int, clock: Clock) -> None:
        for epoch in range(epochs):
            clock.start()
            loss = self.train_epoch(epoch)
            synchronize(self.device)
            clock.stop(loss.item())

    def load(self, epochs: int, clock: Clock) -> None:
        for epoch in range(epochs):
            clock.start()
            self.loaded += sum(1 for _ in self.pipeline.batches(epoch))
            synchronize(self.device)
            clock.stop(None)

    def _compile(self, mode: str | None) -> None:
        """What Keras compiles: the model, the loss, their gradients and the update."""
        vars(self)["loss"] = torch.compile(self.loss, mode=mode)
        if not self.optimizer.defaults["fused"]:  # That is one kernel already.
            vars(self.optimizer)["step"] = torch.compile(self.optimizer.step)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return channels_last(self._logits(x)).float().cpu().numpy()

    def _logits(self, x: np.ndarray) -> torch.Tensor:
        self.model.eval()
        with torch.no_grad(), self.autocast:
            return self.model(to_tensor(x, channels_first=True, device=self.device))

    def set_weights(self, weights: Weights) -> None:
        set_weights(self.views(), weights)

    def get_weights(self) -> Weights:
        return get_weights(self.views())

    def replica_weights(self) -> list[Weights]:
        return [self.get_weights()]

    def batches_seen(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.pipeline.seen if isinstance(self.pipeline, Recorded) else []

    def _compute_type(self) -> torch.dtype:
        """That of most of the arithmetic, or where that cannot be counted, of the outputs."""
        x = self.workload.data.array("x_train")[:2]
        with suppress(Unavailable), Census() as census:
            self._logits(x)
            if census.flops:
                return census.flops_by_type.most_common(1)[0][0]
        return self._logits(x).dtype

    def readback(self) -> Readback:
        group = self.optimizer.param_groups[0]
        options = runtime.options_in_effect(self.options, self.source, self.step, self.steps > 0)
        if not self.options["graph"]:  # A graph has the fused update whatever the option says.
            options = {**options, "fused": bool(group["fused"])}
        return Readback(
            device=device_of(next(self.model.parameters())),
            learning_rate=group["lr"],
            weight_decay=group["weight_decay"],
            dropout_rates=[m.p for m in self.model.modules() if isinstance(m, nn.Dropout) and m.p],
            compute_type=str(self._compute_type()).removeprefix("torch."),
            tf32=tf32_allowed(),
            compiled=self.steps > 0 and runtime.has_compiled(self.options),
            steps=self.steps,
            loaded=self.loaded,
            replicas=replicas_of(self.forward),
            options={**options, **options_of(self.model)},
        )


def build_optimizer(
    model: nn.Module, workload: Workload, fused: bool, capturable: bool
) -> torch.optim.Optimizer:
    wanted = workload.optimizer
    # None leaves the choice of kernels to torch; False would also turn off its foreach ones.
    use_fused = fused or None
    if wanted.name == "sgd":
        return torch.optim.SGD(
            model.parameters(), wanted.learning_rate, wanted.momentum, fused=use_fused
        )
    adam = torch.optim.AdamW if wanted.name == "adamw" else torch.optim.Adam
    betas = (wanted.beta1, wanted.beta2)
    return adam(
        model.parameters(),
        wanted.learning_rate,
        betas,
        wanted.epsilon,
        wanted.weight_decay,
        fused=use_fused,
        capturable=capturable,
    )
