"""An ordinary PyTorch training loop. `instrumentation.py` has the rest of the contract."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from pure_torch.instrumentation import Instrumented
from pure_torch.model import build_model, compiled, data_parallel
from pure_torch.optimizers import build_optimizer, mixed_precision
from pure_torch.pipeline import Pipeline
from suite.contract import Clock, Options, Workload
from suite.frameworks.torch.graphs import GraphedStep
from suite.frameworks.torch.runtime import synchronize
from suite.frameworks.torch.tensors import call_model, channels_last
from suite.models.code.own_loss import torch_criterion


class Trainer(Instrumented):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        super().__init__(workload, device, options)
        self.pipeline = Pipeline(workload, device, options, record)
        self.model, self.weight_views, self.idle = build_model(workload, device, options)
        self.forward = data_parallel(self.model, workload)
        self.optimizer, self.schedule = build_optimizer(
            self.model, self.weight_views(), workload, options
        )
        self.accumulate = workload.optimizer.accumulate
        self.autocast, self.scaler = mixed_precision(workload, device, options)
        criterion = torch_criterion(workload, device)
        self.loss = compiled(lambda x, y: criterion(call_model(self.forward, x), y), options)
        self.infer = compiled(self.model, options)
        self.step = GraphedStep(self.train_step, workload) if options["graph"] else self.train_step

    def train_step(self, x: Any, y: torch.Tensor) -> torch.Tensor:
        if self.steps % self.accumulate == 0:
            self.optimizer.zero_grad()
        with self.autocast:
            loss = self.loss(x, y)
        share = loss / self.accumulate if self.accumulate > 1 else loss
        self.scaler.scale(share).backward()  # The scaler only acts in float16.
        if (self.steps + 1) % self.accumulate == 0:
            if norm := self.workload.optimizer.clip_norm:
                self.scaler.unscale_(self.optimizer)
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), norm)
            self.scaler.step(self.optimizer)
            self.scaler.update()
        return loss.detach()

    def train_epoch(self, epoch: int) -> torch.Tensor:
        """Returns the mean loss on the device: reading it in every step would stall a GPU."""
        self.model.train()
        total = torch.zeros((), device=self.device)
        for x, y in self.pipeline.batches(epoch):
            total.add_(self.step(x, y), alpha=len(y))
            self.steps += 1
            if self.schedule and self.steps % self.accumulate == 0:
                self.schedule.step()
        return total / self.workload.epoch_rows

    def fit(self, epochs: int, clock: Clock) -> None:
        for epoch in range(epochs):
            clock.start()
            loss = self.train_epoch(epoch)
            synchronize(self.device)
            clock.stop(loss.item())

    @contextmanager
    def predicting(self) -> Iterator[None]:
        with torch.inference_mode(), self.autocast:
            yield

    def inference_step(self, x: Any) -> np.ndarray:
        if isinstance(x, dict):
            outputs = self.infer(**{name: tensor.to(self.device) for name, tensor in x.items()})
        else:
            outputs = self.infer(x.to(self.device))
        return channels_last(outputs).float().cpu().numpy()
