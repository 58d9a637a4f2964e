"""Keras 3 `fit` on JAX, fed from arrays on the device."""
