"""Keras 3 `fit` on the torch backend, fed from tensors on the device."""
