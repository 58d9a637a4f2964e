"""Loaders as users write them. Workers import this file."""

import os
import time

import numpy as np
import torch
from torch.utils import data

SAMPLES = 44


def arrays():
    random = np.random.default_rng(0)
    y = np.arange(SAMPLES) % 3
    return (random.random((SAMPLES, 12, 10, 3)) + y[:, None, None, None]).astype("float32"), y


class Pictures(data.Dataset):
    def __init__(self, sleep_s=0.0, broken=False):
        self.sleep_s, self.broken, (self.x, self.y) = sleep_s, broken, arrays()

    def __len__(self):
        return SAMPLES

    def __getitem__(self, row):
        time.sleep(self.sleep_s)
        if self.broken and row == 7:
            raise KeyError("no such picture")
        return torch.from_numpy(self.x[row]).permute(2, 0, 1), self.y[row]


def dataset():
    return Pictures(0.002), Pictures()


def with_workers():
    return data.DataLoader(Pictures(), 8, shuffle=True, num_workers=2, drop_last=True)


def tf_data():
    import tensorflow as tf

    x, y = arrays()
    files = [tf.io.encode_jpeg(np.uint8(80 * each)) for each in x]
    samples = tf.data.Dataset.from_tensor_slices((files, np.eye(3, dtype="float32")[y]))
    decoded = samples.shuffle(SAMPLES).map(lambda f, y: (tf.io.decode_jpeg(f, 3) / 255, y))
    return decoded.batch(8).prefetch(1)


def py_dataset():
    import keras

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 6

        def __getitem__(self, step):
            return tuple(each[8 * step : 8 * step + 8] for each in arrays())

    return Batches(workers=2)


def _pad(rows):
    ids = torch.nn.utils.rnn.pad_sequence([row[0] for row in rows], batch_first=True)
    labels = torch.tensor([row[1] for row in rows])
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels, "source": "web"}


def texts(batch_size):
    rows = [(torch.arange(1, 3 + row // 3), row % 2) for row in range(SAMPLES)]
    return data.DataLoader(rows, batch_size, collate_fn=_pad)


def torch_bag():
    class Bag(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = torch.nn.Embedding(20, 4), torch.nn.Linear(4, 2)

        def forward(self, input_ids, attention_mask):
            return self.head((self.table(input_ids) * attention_mask[..., None]).sum(1))

    return Bag()


def keras_bag():
    import keras

    ids, mask = (
        keras.Input((None,), dtype="int32", name=n) for n in ("input_ids", "attention_mask")
    )
    vectors = keras.layers.Embedding(20, 4)(ids) * keras.ops.cast(mask[..., None], "float32")
    return keras.Model([ids, mask], keras.layers.Dense(2)(keras.ops.sum(vectors, 1)))


def endless():
    x, y = arrays()
    while True:
        yield x[:4], y[:4]


def raising():
    return Pictures(broken=True)


def raising_in_workers():
    return data.DataLoader(Pictures(broken=True), 4, num_workers=2)


def hanging():
    return Pictures(sleep_s=1000)


def hanging_in_workers():
    return data.DataLoader(Pictures(sleep_s=1000), 4, num_workers=2)


def empty():
    return data.Subset(Pictures(), [])


class PackOnTensorFlow:
    """A job, which keeps TensorFlow out of the tests' own process."""

    def run(self, emit):
        import tensorflow as tf

        from suite import BadInput
        from suite.loaders.sending import pack_loader

        try:
            pack_loader(tf.data.Dataset.range(3).map(lambda n: tf.py_function(int, [n], "int32")))
        except BadInput as error:
            return pack_loader(tf_data()), str(error)


class OnDevice:
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __iter__(self):
        return ({"x": x, "labels": y} for x, y in self.inner)


class Proxy(OnDevice):
    """It passes for a DataLoader, as the one does that Hugging Face's Trainer gives."""

    __class__ = data.DataLoader

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "inner"), name)

    def __reduce__(self):
        return Proxy, (self.inner,)


def raising_in_training():
    """It works while it is recorded, and fails where TensorFlow trains."""
    return Pictures(broken=os.environ.get("KERAS_BACKEND") == "tensorflow")
