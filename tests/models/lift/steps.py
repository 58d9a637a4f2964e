"""Models that train in a way of their own."""

import lightning
import torch
from torch import nn
from torch.nn import functional as F


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Dropout(0.2))
        self.decoder = nn.Linear(4, 6)

    def training_step(self, batch, number):
        x = batch.view(batch.size(0), -1)
        loss = F.mse_loss(self.decoder(self.encoder(x)), x, reduction="sum") / len(x)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.Adadelta(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]


class TwoHeads(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 8), nn.ReLU())
        self.kind, self.price = nn.Linear(8, 3), nn.Linear(8, 1)

    def training_step(self, batch, number):
        x, kind, price = batch
        hidden = self.body(x)
        error = F.huber_loss(self.price(hidden).squeeze(1), price)
        return {"loss": F.cross_entropy(self.kind(hidden), kind) + 0.3 * error}

    def configure_optimizers(self):
        heads = [*self.kind.parameters(), *self.price.parameters()]
        groups = [
            {"params": self.body.parameters(), "weight_decay": 0},
            {"params": heads, "lr": 0.02},
        ]
        optimizer = torch.optim.AdamW(groups)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Adversarial(lightning.LightningModule):
    """Both updates use one pass of the generator. Without `noisy`, its input is the batch."""

    noisy = True

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.maker = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 6))
        self.judge = nn.Sequential(nn.Linear(6, 8), nn.LeakyReLU(0.2), nn.Linear(8, 1))

    def training_step(self, real):
        for_maker, for_judge = self.optimizers()
        bce, ones = nn.BCEWithLogitsLoss(), torch.ones(len(real), 1).type_as(real)
        fake = self.maker(torch.randn(len(real), 4).type_as(real) if self.noisy else real[:, :4])
        for_judge.zero_grad()
        self.manual_backward(bce(self.judge(real), ones))
        self.manual_backward(bce(self.judge(fake.detach()), 1 - ones))
        self.clip_gradients(for_judge, 0.5, "norm")
        for_judge.step()
        for_maker.zero_grad()
        self.manual_backward(bce(self.judge(fake), ones))
        for_maker.step()

    def configure_optimizers(self):
        return [
            torch.optim.Adam(m.parameters(), 0.02, (0.5, 0.999)) for m in (self.maker, self.judge)
        ]


class Repeatable(Adversarial):
    noisy = False


class Distilled(nn.Module):
    """It has a step without Lightning, and a teacher that no optimizer holds."""

    def __init__(self):
        super().__init__()
        self.student = nn.Linear(6, 3)
        self.teacher = nn.Sequential(nn.Linear(6, 32), nn.Dropout(), nn.Linear(32, 3))

    def training_step(self, batch):
        with torch.no_grad():
            wanted = self.teacher.eval()(batch)
        return F.mse_loss(self.student(batch), wanted)

    def configure_optimizers(self):
        return torch.optim.Adam(self.student.parameters(), weight_decay=0.1)


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(7, 4), nn.Embedding(5, 4)

    def forward(self, user, item):
        return F.softplus(-(self.users(user) * self.items(item)).sum(1)).mean()
