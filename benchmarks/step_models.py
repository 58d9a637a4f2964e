"""Models with a step of their own, their batches, and the plainest way to train each."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

WIDTH = 256


def mlp(outputs):
    hidden = nn.Linear(WIDTH, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(512, outputs))


def loader(arrange):
    torch.manual_seed(0)
    return DataLoader([arrange(torch.randn(128, WIDTH)) for _ in range(32)], batch_size=None)


def unlabelled():
    return loader(lambda x: x)


def labelled():
    return loader(lambda x: (x, x[:, :3].argmax(1)))


def two_targets():
    return loader(lambda x: (x, {"kind": x[:, :3].argmax(1), "price": x.sum(1, keepdim=True)}))


def sentence_pairs():
    ids = torch.arange(8 * 16 * 32).view(8, 16, 32) % 499 + 1
    batches = [{"input_ids": each, "labels": each.flip(1)} for each in ids]
    return DataLoader(batches, batch_size=None)


class Autoencoder(nn.Module):
    """It has parameter groups, a rarer optimizer and a schedule."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = mlp(WIDTH), mlp(WIDTH)

    def configure_optimizers(self):
        slower = {"params": self.decoder.parameters(), "lr": 0.5}
        optimizer = torch.optim.Adadelta([{"params": self.encoder.parameters()}, slower])
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch):
        return F.mse_loss(self.decoder(self.encoder(batch)), batch)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.kind, self.price = mlp(64), nn.Linear(64, 3), nn.Linear(64, 1)

    def training_step(self, batch):
        hidden, wanted = self.body(batch[0]), batch[1]
        loss = F.cross_entropy(self.kind(hidden), wanted["kind"])
        return loss + 0.3 * F.huber_loss(self.price(hidden), wanted["price"])


class Adversarial(nn.Module):
    def __init__(self):
        super().__init__()
        self.maker, self.judge = mlp(WIDTH), mlp(1)

    def configure_optimizers(self):
        self.optimizers = [torch.optim.Adam(m.parameters(), 2e-4) for m in (self.judge, self.maker)]
        return self.optimizers

    def training_step(self, batch):
        fake = self.maker(torch.randn_like(batch))
        loss = F.softplus(-self.judge(batch)).mean() + F.softplus(self.judge(fake.detach())).mean()
        descend(loss, self.optimizers[0])
        descend(F.softplus(-self.judge(fake)).mean(), self.optimizers[1])


def translator():
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"vocab_size": 500, "d_model": 128, "d_kv": 32, "d_ff": 512, "num_layers": 2}
    return T5ForConditionalGeneration(T5Config(**sizes, num_heads=4, decoder_start_token_id=0))


def distilled():
    import keras
    from keras import layers, ops

    def net(width):
        hidden = [layers.Dense(width, "relu") for _ in range(2)]
        return keras.Sequential([keras.Input((WIDTH,)), *hidden, layers.Dense(3)])

    class Distilled(keras.Model):
        def __init__(self):
            super().__init__()
            self.student, self.teacher = net(512), net(1024)
            self.teacher.trainable = False

        def call(self, x):
            return self.student(x)

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            usual = super().compute_loss(x, y, y_pred, sample_weight, training)
            return usual + 0.1 * ops.mean(ops.square(y_pred - self.teacher(x)))

    model = Distilled()
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def descend(loss, optimizer):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def plain_epoch(model, batches):
    """Returns a function that trains for one epoch."""
    if hasattr(model, "fit"):
        return lambda: model.fit(batches, shuffle=False, verbose=0)
    made = getattr(model, "configure_optimizers", lambda: {})()
    made = made if isinstance(made, dict) else {}
    optimizer = made.get("optimizer") or torch.optim.Adam(model.parameters())
    step = getattr(model.train(), "training_step", lambda batch: model(**batch).loss)

    def epoch():
        for batch in batches:
            if (loss := step(batch)) is not None:
                descend(loss, optimizer)
            if made:
                made["lr_scheduler"]["scheduler"].step()

    return epoch
