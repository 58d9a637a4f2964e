"""The Keras model and fit call, which are the same code on every backend."""
