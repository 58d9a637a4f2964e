"""Sets up `training.py` for a workload. `instrumentation.py` has the rest of the contract."""

from functools import partial

import torch

from pure_torch import program, training
from pure_torch.instrumentation import Instrumented
from pure_torch.model import build_model
from pure_torch.pipeline import Pipeline
from suite.contract import Clock, Options, Workload
from suite.frameworks.program import run_program
from suite.frameworks.torch.runtime import synchronize
from suite.frameworks.waiting import WaitingClock
from suite.models.code.loading import find_function
from suite.models.code.own_loss import torch_criterion


class Trainer(Instrumented):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        super().__init__(workload, device, options)
        self.pipeline = Pipeline(workload, device, options, record)
        self.model, self.weight_views, self.idle = build_model(workload, device, options)
        parallel = torch.nn.parallel.DistributedDataParallel
        self.program = run_program(
            partial(program.training, workload, device, options),
            find_function,
            model=parallel(self.model) if workload.replicas else self.model,
            criterion=torch_criterion(workload, device),
            torch=torch,
            DEVICE=device,
        )
        self.predictor = run_program(
            partial(program.inference, workload, device, options),
            model=self.model,
            torch=torch,
            DEVICE=device,
        )

    def fit(self, epochs: int, clock: Clock) -> None:
        def step(x: object, y: object) -> object:
            self.steps += 1
            return self.program.step(x, y)

        waiting = WaitingClock(clock, partial(synchronize, self.device))
        training.train(self.model, step, self.pipeline, epochs, waiting)
