"""Keras models with a loss of their own."""


def distilled():
    import keras
    from keras import layers, ops

    class _Distilled(keras.Model):
        def __init__(self):
            super().__init__()
            self.student = layers.Dense(3)
            self.teacher = keras.Sequential([keras.Input((6,)), layers.Dense(64), layers.Dense(3)])
            self.teacher.trainable = False

        def call(self, x):
            return self.student(x)

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            usual = super().compute_loss(x, y, y_pred, sample_weight, training)
            return usual + 0.1 * ops.mean(ops.square(y_pred - self.teacher(x)))

    return _Distilled()


def two_heads():
    import keras
    from keras import layers

    hidden = layers.Dense(8, "relu")(x := keras.Input((6,)))
    heads = {"kind": layers.Dense(3)(hidden), "price": layers.Dense(1)(hidden)}
    loss = {"kind": keras.losses.SparseCategoricalCrossentropy(True), "price": "huber"}
    model = keras.Model(x, heads)
    model.compile("nadam", loss, loss_weights={"kind": 1.0, "price": 0.3})
    return model


def adding():
    import keras
    from keras import layers, ops

    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = layers.Dense(2), layers.Dense(6)

        def call(self, x):
            self.add_loss(ops.mean(ops.square((y := self.decoder(self.encoder(x))) - x)))
            return y

    model = Autoencoder()
    model.compile("adam")
    return model
