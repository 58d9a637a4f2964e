"""The least that each framework needs to train `convnet` on two CPU replicas.

`python standalone_replicas.py IMPLEMENTATION PREPARED_FOLDER` works like `standalone.py`, and uses
none of epochbench's code either.
"""

import os
import sys
import tempfile

import numpy as np
from standalone import Timer, with_keras, with_torch


def torch_replica(rank: int, name: str, x: np.ndarray, y: np.ndarray, file: str) -> None:
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group("gloo", f"file://{file}", rank=rank, world_size=2)
    torch.set_num_threads(max(1, torch.get_num_threads() // 2))
    timer = None if rank else Timer()
    if name == "pure_torch":
        with_torch(x[rank::2], y[rank::2], timer, 64, torch.nn.parallel.DistributedDataParallel)
    else:
        with_keras(x[rank::2], y[rank::2], timer, 64)
    torch.distributed.destroy_process_group()


def main(name: str, x: np.ndarray, y: np.ndarray) -> None:
    if name == "keras_tf":
        import tensorflow as tf

        shares = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], shares
        )
        with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
            with_keras(x, y, Timer())
    elif name == "keras_jax":
        os.environ["JAX_NUM_CPU_DEVICES"] = "2"
        import keras

        keras.distribution.set_distribution(keras.distribution.DataParallel())
        with_keras(x, y, Timer())
    else:
        import torch

        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(torch_replica, (name, x, y, f"{folder}/meeting"), 2)


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    os.environ["KERAS_BACKEND"] = {"keras_tf": "tensorflow", "keras_jax": "jax"}.get(name, "torch")
    main(name, np.load(f"{folder}/x_train.npy"), np.load(f"{folder}/y_train.npy"))
