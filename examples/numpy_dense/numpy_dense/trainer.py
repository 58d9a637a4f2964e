from collections.abc import Iterator

import numpy as np

from suite.contract import (
    Clock,
    Network,
    Options,
    Readback,
    Unavailable,
    Weights,
    Workload,
    digest_weights,
)


class Trainer:
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        model = workload.model
        if not isinstance(model, Network) or not all(
            layer.kind in ("flatten", "dense", "relu") and layer.bias for layer in model.layers
        ):
            raise Unavailable("it has only flatten, relu and dense with a bias; try --model mlp")
        if (workload.optimizer.name, workload.precision) != ("sgd", "float32"):
            raise Unavailable("it has only SGD in float32; try --optimizer sgd")
        self.workload, self.layers, self.record = workload, model.layers, record
        self.x, self.y = (np.array(workload.data.array(name)) for name in ("x_train", "y_train"))
        self.rate = workload.optimizer.learning_rate
        self.weights: Weights = {}
        self.velocities: Weights = {}
        self.seen: list[tuple[np.ndarray, np.ndarray]] = []
        self.steps = self.loaded = 0

    def batches(self, epoch: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        order, size = self.workload.order(epoch), self.workload.batch_size
        for first in range(0, len(order), size):
            rows = order[first : first + size]
            yield self.x[rows], self.y[rows]

    def forward(self, x: np.ndarray) -> list[np.ndarray]:
        """Every layer's input, and then the logits."""
        values = [x.reshape(len(x), -1)]
        for layer in self.layers:
            x = values[-1]
            if layer.kind == "dense":
                x = x @ self.weights[f"{layer.name}/kernel"] + self.weights[f"{layer.name}/bias"]
            values.append(np.maximum(x, 0) if layer.kind == "relu" else x)
        return values

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        """The sum of the samples' losses."""
        if self.record:
            weighted = x * digest_weights(x.shape[1:])
            self.seen.append((weighted.reshape(len(x), -1).sum(1), y))
        *inputs, logits = self.forward(x)
        chances = np.exp(logits - logits.max(1, keepdims=True))
        chances /= chances.sum(1, keepdims=True)
        labelled = np.arange(len(y)), y
        loss = -float(np.log(chances[labelled]).sum())
        chances[labelled] -= 1
        slope = chances / len(y)
        for layer, x in zip(self.layers[::-1], inputs[::-1], strict=True):
            if layer.kind == "relu":
                slope = slope * (x > 0)
            elif layer.kind == "dense":
                kernel = f"{layer.name}/kernel"
                gradients = {kernel: x.T @ slope, f"{layer.name}/bias": slope.sum(0)}
                slope = slope @ self.weights[kernel].T
                self.update(gradients)
        self.steps += 1
        return loss

    def update(self, gradients: Weights) -> None:
        for name, gradient in gradients.items():
            earlier = self.workload.optimizer.momentum * self.velocities.get(name, 0)
            self.velocities[name] = earlier + gradient
            self.weights[name] -= self.rate * self.velocities[name]

    def fit(self, epochs: int, clock: Clock) -> None:
        for epoch in range(epochs):
            clock.start()
            total = sum(self.step(x, y) for x, y in self.batches(epoch))
            clock.stop(total / len(self.y))

    def load(self, epochs: int, clock: Clock) -> None:
        for epoch in range(epochs):
            clock.start()
            self.loaded += sum(1 for _ in self.batches(epoch))
            clock.stop(None)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.forward(x)[-1]

    def set_weights(self, weights: Weights) -> None:
        self.weights = {name: values.copy() for name, values in weights.items()}

    def get_weights(self) -> Weights:
        return self.weights

    def batches_seen(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.seen

    def readback(self) -> Readback:
        return Readback(
            device="cpu",
            learning_rate=self.rate,
            weight_decay=0.0,
            dropout_rates=[],
            compute_type=str(self.x.dtype),
            tf32=False,
            compiled=False,
            steps=self.steps,
            loaded=self.loaded,
        )
