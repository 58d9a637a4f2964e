"""tf.distribute: one strategy for the process, and a dataset that feeds each replica."""

import contextlib
import functools
from typing import Any

import keras
import tensorflow as tf

from keras_tf.internals import DEVICE_DATASET, DEVICE_ITERATORS
from suite.contract import Unavailable, Workload
from suite.contract.replicas import ProcessRank
from suite.frameworks.addresses import format_address
from suite.frameworks.keras.internals import SYMBOLIC_BUILD
from suite.frameworks.keras.weights import batch_norms_to_sync


def strategy_for(workload: Workload, device: str) -> tf.distribute.Strategy | None:
    """The process's one strategy, or None without replicas. It must be made before any tensor."""
    if not workload.replicas:
        return None
    return _strategy(workload.own_replicas, device != "cpu", workload.place)


def scope(strategy: tf.distribute.Strategy | None) -> contextlib.AbstractContextManager[object]:
    """Each replica gets a copy of the variables that are made inside it."""
    return strategy.scope() if strategy else contextlib.nullcontext()


@functools.cache
def _strategy(replicas: int, on_gpu: bool, place: ProcessRank) -> tf.distribute.Strategy:
    if not on_gpu and replicas > 1 and place.addresses:
        raise Unavailable(
            "MultiWorkerMirroredStrategy has one CPU replica on a node. Give --replicas 1"
        )
    if not on_gpu:
        shares = [tf.config.LogicalDeviceConfiguration()] * replicas
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], shares
        )
    devices = [f"{'GPU' if on_gpu else 'CPU'}:{number}" for number in range(replicas)]
    if not place.addresses:
        return tf.distribute.MirroredStrategy(devices)
    cluster = tf.train.ClusterSpec({"worker": [format_address(*each) for each in place.addresses]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        cluster,
        task_type="worker",
        task_id=place.rank,
        rpc_layer="grpc",
        num_accelerators={"GPU": replicas if on_gpu else 0},
    )
    return tf.distribute.MultiWorkerMirroredStrategy(resolver)


def prepare_model(model: keras.Model, workload: Workload) -> None:
    """Synchronises BatchNorm if asked, and works round two faults of `fit` across machines."""
    for layer in batch_norms_to_sync(model, workload):
        layer.synchronized = True
    # `fit` would build the optimizer from a mean of the replicas' first batches.
    SYMBOLIC_BUILD.of(model)(data_batch=workload.data.read_batch([0, 0]).pair)
    SYMBOLIC_BUILD.set(model, lambda iterator: None)
    if workload.place.addresses:
        # `fit` averages each log along an axis, which a single number does not have.
        step = model.train_step
        model.train_step = lambda data: {name: log[None] for name, log in step(data).items()}


@functools.cache
def _original_device_dataset() -> Any:
    return DEVICE_DATASET.of(DEVICE_ITERATORS.get())


def distributed(
    batches: tf.data.Dataset, strategy: tf.distribute.Strategy, tuning: tf.data.Options
) -> Any:
    """Cuts each batch into equal parts, which go to this process's replicas in turn."""
    # Each device gets an iterator of its own, which no public option reaches. Its autotuner
    # stalls epochs just as the host's does.
    make = _original_device_dataset()
    DEVICE_DATASET.set(DEVICE_ITERATORS.get(), lambda *given: make(*given).with_options(tuning))
    count = len(strategy.extended.worker_devices)

    def parts(*batch: Any) -> tf.data.Dataset:
        cut = tf.nest.map_structure(lambda t: tf.reshape(t, (count, -1, *t.shape[1:])), batch)
        return tf.data.Dataset.from_tensor_slices(cut if cut[1:] else cut[0])

    length = tf.data.experimental.assert_cardinality(count * batches.cardinality())
    return strategy.distribute_datasets_from_function(
        lambda _: batches.flat_map(parts).apply(length)
    )
