"""For Keras on another backend."""


def keep_tensorflow_out() -> None:
    """Keras imports TensorFlow, if it is installed, merely to test a value's type when it notes a
    custom layer's arguments. That takes seconds and 600 MB."""
    from keras.src.utils.module_utils import tensorflow

    tensorflow._available = False
