"""tf.distribute: one strategy for the process, and a dataset that feeds each replica."""

import functools
from typing import Any

import tensorflow as tf

from keras_tf.internals import DEVICE_DATASET, DEVICE_ITERATORS
from suite.contract import Unavailable
from suite.contract.replicas import Place
from suite.frameworks.addresses import spell_address


@functools.cache
def _unpatched() -> Any:
    return DEVICE_DATASET.of(DEVICE_ITERATORS.get())


@functools.cache
def strategy(replicas: int, on_gpu: bool, place: Place) -> tf.distribute.Strategy:
    """For this process's `replicas`. It must be made before any tensor is."""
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
    cluster = tf.train.ClusterSpec({"worker": [spell_address(*each) for each in place.addresses]})
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        cluster,
        task_type="worker",
        task_id=place.rank,
        rpc_layer="grpc",
        num_accelerators={"GPU": replicas * on_gpu},
    )
    return tf.distribute.MultiWorkerMirroredStrategy(resolver)


def distributed(
    batches: tf.data.Dataset, across: tf.distribute.Strategy, tuning: tf.data.Options
) -> Any:
    """Each batch is cut into equal parts, which go to this process's replicas in turn."""
    # Each device gets an iterator of its own, which no public option reaches. Its autotuner
    # stalls epochs just as the host's does.
    make = _unpatched()
    DEVICE_DATASET.set(DEVICE_ITERATORS.get(), lambda *given: make(*given).with_options(tuning))
    count = len(across.extended.worker_devices)

    def parts(*batch: tf.Tensor) -> tf.data.Dataset:
        cut = tuple(tf.reshape(each, (count, -1, *each.shape[1:])) for each in batch)
        return tf.data.Dataset.from_tensor_slices(cut if cut[1:] else cut[0])

    known = tf.data.experimental.assert_cardinality(count * batches.cardinality())
    return across.distribute_datasets_from_function(lambda _: batches.flat_map(parts).apply(known))
