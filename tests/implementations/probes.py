"""Worker jobs that look at a trainer from the inside. They let one process serve many cases."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np

from suite.models.weights import initial_weights
from suite.workers.bootstrap import start
from suite.workers.events import Stopwatch


@dataclass
class Several:
    jobs: list

    def run(self, emit):
        answers = [job.run(emit) for job in self.jobs]
        return answers, set(filter(sys.modules.get, ("torch", "tensorflow", "jax", "keras")))


def _trainer(work, workload):
    _, build = start(work.implementation, workload, work.device, work.options)
    trainer = build(workload, work.device, work.options)
    trainer.set_weights(initial_weights(workload.model, 0, distinct=True))
    return trainer


@dataclass
class DroppedShare:
    """After one step on one sample, the dense rows of dropped features have not moved."""

    work: object

    def run(self, emit):
        workload = replace(self.work.workload, data=self.work.workload.data.subsampled(1))
        trainer = _trainer(self.work, workload)
        before = trainer.get_weights()["dense1/kernel"]
        trainer.fit(1, Stopwatch(emit))
        return np.mean((trainer.get_weights()["dense1/kernel"] == before).all(axis=1))


@dataclass
class Forward:
    work: object

    def run(self, emit):
        trainer = _trainer(self.work, self.work.workload)
        model = trainer.model
        own = getattr(model, "trainable_weights", None) or model.parameters()
        parameters = sum(int(np.prod(tuple(weight.shape))) for weight in own)
        return trainer.predict(self.work.workload.data.array("x_train")[:4]), parameters


@dataclass
class PrefetchToSecondCpu:
    """TensorFlow's GPU path, with a second logical CPU standing in for the GPU."""

    jobs: list

    def run(self, emit):
        import os

        os.environ["KERAS_BACKEND"] = "tensorflow"
        import tensorflow as tf

        from keras_tf.pipeline import Pipeline

        logical = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], logical
        )
        build, places = Pipeline.__init__, []

        def on_second_cpu(self, workload, options, *_):
            build(self, workload, options, "CPU:1")
            places.append(self.on_device and self.on_device.samples.x.device[-5:])

        Pipeline.__init__ = on_second_cpu
        first = self.jobs[0].assignment
        start(first.implementation, first.workload, first.device, first.options)
        with tf.device("CPU:1"):
            answers = [job.run(emit) for job in self.jobs]
        tf.test.experimental.sync_devices()
        return answers, places[::2]


@dataclass
class OnCpuBesideAGpu:
    """Whether Keras on TensorFlow turns XLA on, when the machine has a GPU that is not used."""

    work: object

    def run(self, emit):
        import tensorflow as tf

        listed = tf.config.list_physical_devices
        gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
        with mock.patch.object(
            tf.config, "list_physical_devices", lambda *kind: listed(*kind) + [gpu] * (not kind)
        ):
            return _trainer(self.work, self.work.workload).model.jit_compile


@dataclass
class IteratorThreads:
    """How many threads a tf.data iterator starts."""

    work: object

    def run(self, emit):
        dataset = _trainer(self.work, self.work.workload).pipeline.dataset
        warm = iter(dataset)
        next(warm)
        before = set(Path("/proc/self/task").iterdir())
        batches = iter(dataset)
        next(batches)
        return len(set(Path("/proc/self/task").iterdir()) - before)


@dataclass
class Loaded:
    """The batches that two epochs of loading alone draw, and the steps that they take."""

    work: object

    def run(self, emit):
        trainer = _trainer(self.work, self.work.workload)
        trainer.load(2, Stopwatch(emit))
        return trainer.readback().loaded, trainer.readback().steps


@dataclass
class Compiled:
    """The operations that reach the compiler in the first epoch, and in a later one."""

    work: object

    def run(self, emit):
        import torch

        seen, compile = [], torch.compile

        def noting(graph, inputs):
            seen.append(graph.code.replace("cross_entropy", "softmax"))
            return graph.forward

        torch.compile = lambda function, **_: compile(function, backend=noting)
        trainer = _trainer(self.work, self.work.workload)
        trainer.fit(1, Stopwatch(emit))
        first = len(seen)
        trainer.fit(1, Stopwatch(emit))
        return "".join(seen[:first]), seen[first:]


@dataclass
class SlicedDepthwise:
    """For each layer and input shape, how far the rewrite changes its output and gradients."""

    work: object
    cases: list

    def run(self, emit):
        work = self.work
        start(work.implementation, work.workload, work.device, work.options)
        import jax
        import keras

        from keras_jax.depthwise import sliced_depthwise

        def step(model, x):
            def forward(weights, x):
                return model.stateless_call(weights, [], x)[0]

            y, backward = jax.vjp(forward, [w.value for w in model.weights], x)
            return jax.tree.leaves([y, backward(jax.numpy.cos(y))])

        errors = []
        for settings, shape in self.cases:
            x = np.random.default_rng(0).normal(size=shape).astype("float32")
            model = keras.Sequential(
                [keras.Input(shape[1:]), keras.layers.DepthwiseConv2D(**settings)]
            )
            wanted = jax.jit(lambda x, model=model: step(model, x))(x)
            assert sliced_depthwise(model)
            found = jax.jit(lambda x, model=model: step(model, x))(x)
            errors.append(max(float(abs(a - b).max()) for a, b in zip(found, wanted, strict=True)))
        return errors
