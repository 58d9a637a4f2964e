"""torch optimizers that train as Keras' do, for recipes with which torch's own would not."""

from typing import Any

import torch
from torch.optim.adam import adam

from suite.frameworks.torch.updates import TensorList, Updates, corrected_rate

#: After so many steps, torch's kernel no longer corrects Adam's moments.
_MANY_STEPS = 1e9


class _AsKeras(torch.optim.Optimizer):
    """Takes the arguments of torch's class, and replaces its step."""

    convention = "keras"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.updates = Updates(self.convention)
        self.count = torch.zeros((), device=self.param_groups[0]["params"][0].device)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        assert closure is None
        # In float16, GradScaler leaves it to a fused optimizer to unscale and to skip a step.
        loss_scale, found_inf = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        taken = 1 if found_inf is None else 1 - found_inf
        self.count.add_(taken)
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                if decay := group["weight_decay"]:
                    self.updates.each.mul_(weights, 1 - taken * decay * group["lr"])
                gradients = [weight.grad for weight in weights]
                self.update(weights, gradients, group, loss_scale, found_inf)

    def update(
        self, weights: TensorList, gradients: TensorList, group: dict[str, Any], *scaling: Any
    ) -> None:
        raise NotImplementedError

    def slots(self, weights: TensorList, name: str) -> TensorList:
        for weight in weights:
            if name not in self.state[weight]:
                first = self.count + _MANY_STEPS if name == "step" else torch.zeros_like(weight)
                self.state[weight][name] = first
        return [self.state[weight][name] for weight in weights]


class KerasSGD(_AsKeras, torch.optim.SGD):
    def update(
        self, weights: TensorList, gradients: TensorList, group: dict[str, Any], *scaling: Any
    ) -> None:
        tensors = weights, gradients, self.slots(weights, "momentum_buffer")
        rate, settings = group["lr"], (group["momentum"], group["nesterov"])
        if group["fused"]:
            rate = rate if torch.is_tensor(rate) else torch.full_like(self.count, rate)
            self.updates.fused_keras_sgd(*tensors, rate, *settings, *scaling)
        else:
            self.updates.descend(*tensors, rate, *settings)


class KerasRMSprop(_AsKeras, torch.optim.RMSprop):
    def update(
        self, weights: TensorList, gradients: TensorList, group: dict[str, Any], *scaling: Any
    ) -> None:
        squares = self.slots(weights, "square_avg")
        buffers = self.slots(weights, "momentum_buffer") if group["momentum"] else []
        roots = self.updates.rms_roots(gradients, squares, group["alpha"], group["eps"])
        self.updates.descend(
            weights, gradients, buffers, group["lr"], group["momentum"], roots=roots
        )


class KerasAdam(_AsKeras, torch.optim.Adam):
    def update(
        self, weights: TensorList, gradients: TensorList, group: dict[str, Any], *scaling: Any
    ) -> None:
        moments = self.slots(weights, "exp_avg"), self.slots(weights, "exp_avg_sq")
        rate, betas = group["lr"], group["betas"]
        if not group["fused"]:
            self.updates.adam(weights, gradients, moments, rate, self.count, betas, group["eps"])
            return
        # Keras corrects only the rate, and so adds epsilon to the root of the uncorrected moment.
        adam(
            weights,
            gradients,
            *moments,
            [],
            self.slots(weights, "step"),
            fused=True,
            grad_scale=scaling[0],
            found_inf=scaling[1],
            amsgrad=False,
            beta1=betas[0],
            beta2=betas[1],
            lr=corrected_rate(rate, self.count, betas),
            weight_decay=0.0,
            eps=group["eps"],
            maximize=False,
        )


def decay_as_keras(optimizer: Any) -> None:
    """Makes any optimizer shrink the weights, where it would add their decay to the gradient."""

    @torch.no_grad()
    def shrink(*_: Any) -> None:
        for group in optimizer.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                updates.each.mul_(weights, 1 - group["shrinking"] * group["lr"])

    for group in optimizer.param_groups:
        group["shrinking"], group["weight_decay"] = group["weight_decay"], 0.0
    optimizer.convention, updates = "keras", Updates("keras")
    optimizer.register_step_pre_hook(shrink)
