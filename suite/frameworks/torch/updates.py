"""The optimizers' arithmetic on lists of torch tensors, by torch's definition or by Keras'.

A contender on torch uses it where its own optimizer has the other definition. A rate or a count
may be a tensor, which is never read on the host, so CUDA graphs and the compiler can follow it.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch.optim.sgd import sgd

from suite.frameworks.torch.internals import FOREACH

TensorList = list[torch.Tensor]


class Updates:
    def __init__(self, convention: str) -> None:
        self.as_keras = convention == "keras"
        self.each = SimpleNamespace(**{name: found.get() for name, found in FOREACH.items()})

    def add(
        self, targets: TensorList, values: TensorList, factor: Any, roots: TensorList | None = None
    ) -> None:
        """Adds `factor * values / roots`, and may overwrite the roots."""
        if roots and torch.is_tensor(factor):
            self.each.div_(roots, factor)
            self.each.addcdiv_(targets, values, roots)
        elif roots:
            self.each.addcdiv_(targets, values, roots, value=factor)
        elif torch.is_tensor(factor):
            self.each.add_(targets, self.each.mul(values, factor))
        else:
            self.each.add_(targets, values, alpha=factor)

    def descend(
        self,
        weights: TensorList,
        gradients: TensorList,
        buffers: TensorList,
        rate: Any,
        momentum: float,
        nesterov: bool = False,
        roots: TensorList | None = None,
    ) -> None:
        """SGD's step, or with `roots` RMSprop's."""
        if momentum:
            # Keras applies the learning rate before the momentum, and torch after it.
            before, after = (rate, 1.0) if self.as_keras else (1.0, rate)
            self.each.mul_(buffers, momentum)
            self.add(buffers, gradients, before, roots)
            self.add(weights, buffers, -after * momentum if nesterov else -after)
        if nesterov or not momentum:
            self.add(weights, gradients, -rate, roots)

    def rms_roots(
        self, gradients: TensorList, squares: TensorList, rho: float, epsilon: float
    ) -> TensorList:
        """Updates the mean squares, and returns what RMSprop divides the gradients by."""
        self._average_squares(gradients, squares, rho)
        if self.as_keras:
            roots = self.each.add(squares, epsilon**2)
            self.each.sqrt_(roots)
        else:
            roots = self.each.sqrt(squares)
            self.each.add_(roots, epsilon)
        return roots

    def adam(
        self,
        weights: TensorList,
        gradients: TensorList,
        moments: tuple[TensorList, TensorList],
        rate: Any,
        count: torch.Tensor,
        betas: tuple[float, float],
        epsilon: float,
    ) -> None:
        """Adam's update with the number `count`, from 1."""
        means, squares = moments
        self.each.lerp_(means, gradients, 1 - betas[0])
        self._average_squares(gradients, squares, betas[1])
        roots = self.each.sqrt(squares)
        if self.as_keras:
            self.each.add_(roots, epsilon)
        else:  # Without alpha, torch would read the tensor as a number.
            self.each.add_(roots, epsilon * (1 - betas[1] ** count).sqrt(), alpha=1.0)
        self.add(weights, means, -corrected_rate(rate, count, betas), roots)

    def _average_squares(self, gradients: TensorList, squares: TensorList, kept: float) -> None:
        self.each.mul_(squares, kept)
        self.each.addcmul_(squares, gradients, gradients, value=1 - kept)

    def fused_keras_sgd(
        self,
        weights: TensorList,
        gradients: TensorList,
        buffers: TensorList,
        rate: torch.Tensor,
        momentum: float,
        nesterov: bool,
        loss_scale: torch.Tensor | None = None,
        found_inf: torch.Tensor | None = None,
    ) -> None:
        """torch's kernel takes Keras' step at a rate of 1, if the gradients carry the real rate."""
        divisor: torch.Tensor | None = (1 if loss_scale is None else loss_scale) / rate
        if rate.is_mps:  # There, the kernel of some releases ignores `grad_scale`.
            self.each.div_(gradients, divisor)
            divisor = None
        sgd(
            weights,
            gradients,
            [*buffers],
            fused=True,
            grad_scale=divisor,
            found_inf=found_inf,
            weight_decay=0.0,
            momentum=momentum,
            lr=1.0,
            dampening=0.0,
            nesterov=nesterov,
            maximize=False,
        )


def corrected_rate(rate: Any, count: torch.Tensor, betas: tuple[float, float]) -> torch.Tensor:
    """Adam's learning rate, with both of its bias corrections."""
    return rate * (1 - betas[1] ** count).sqrt() / (1 - betas[0] ** count)
