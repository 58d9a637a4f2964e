"""Keras 3 `fit` on TensorFlow, fed by tf.data."""
