"""Keras models that train with a step of their own."""

import keras
from keras import layers, ops


class Autoencoder(keras.Model):
    """It has no `call`, takes no labels, and is compiled with an argument of its own."""

    def __init__(self):
        super().__init__()
        first = [keras.Input((28, 28, 1)), layers.Conv2D(4, 3, activation="relu")]
        rest = [layers.MaxPooling2D(), layers.Flatten(), layers.Dropout(0.1), layers.Dense(8)]
        self.encoder = keras.Sequential([*first, *rest])
        self.decoder = keras.Sequential([keras.Input((8,)), layers.Dense(784)])
        self.built = True

    def compile(self, own_optimizer):
        super().compile()
        self.own_optimizer = own_optimizer

    def loss_of(self, images):
        code = self.encoder(images, training=True)
        made = self.decoder(code + keras.random.normal(ops.shape(code), seed=1))
        return ops.mean(ops.square(made - ops.reshape(images, (-1, 784))))

    def train_step(self, images):
        self.zero_grad()
        (loss := self.loss_of(images)).backward()
        weights = self.trainable_weights
        self.own_optimizer.apply([each.value.grad for each in weights], weights)
        return {"loss": loss}


def for_torch():
    (model := Autoencoder()).compile(keras.optimizers.Adam())
    return model


class OnBoth(Autoencoder):
    factor = 1

    def train_step(self, images):
        if keras.backend.backend() == "torch":
            return super().train_step(images)
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss = self.factor * self.loss_of(images)
        weights = self.trainable_weights
        self.own_optimizer.apply(tape.gradient(loss, weights), weights)
        return {"loss": loss}


def for_both():
    (model := OnBoth()).compile(keras.optimizers.Adam())
    return model


def with_a_slip():
    (model := for_both()).factor = 2
    return model


def uncompiled():
    return Autoencoder()
