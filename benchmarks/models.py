"""Models as users write them, for `--torch-model benchmarks/models.py:NAME --port`."""

import torch
from torch import nn
from torch.nn import functional


class ConvNet(nn.Module):
    """The built-in `convnet`, with functional calls."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 32, 3), nn.Conv2d(32, 64, 3)
        self.fc = nn.Linear(1600, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(functional.relu(self.conv1(x)), 2)
        x = functional.max_pool2d(functional.relu(self.conv2(x)), 2)
        return self.fc(functional.dropout(torch.flatten(x, 1), 0.5, self.training))


class ViT(nn.Module):
    """Four blocks over the 64 patches of a 32x32 colour image."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 128, 4, 4)
        self.positions = nn.Parameter(torch.zeros(1, 64, 128))
        block = nn.TransformerEncoderLayer(
            128, 4, 256, 0.1, "gelu", batch_first=True, norm_first=True
        )
        self.blocks = nn.TransformerEncoder(block, 4, enable_nested_tensor=False)
        self.norm, self.head = nn.LayerNorm(128), nn.Linear(128, num_classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.norm(self.blocks(x)).mean(1))


class LSTM(nn.Module):
    """Two layers that read a 28x28 image row by row."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(28, 128, 2, batch_first=True)
        self.head = nn.Linear(128, num_classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x.flatten(1, 2))[0][:, -1])


class Encoder(nn.Module):
    """Three causal blocks of width 384 over ids, whose time goes to dense layers."""

    def __init__(self, num_classes: int, width: int = 384) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(256, width), nn.Linear(width, num_classes)
        block = nn.TransformerEncoderLayer(
            width, 6, 4 * width, 0.1, "gelu", batch_first=True, norm_first=True
        )
        self.blocks = nn.TransformerEncoder(block, 3, enable_nested_tensor=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.words(ids)).mean(1))


class WideMLP(nn.Sequential):
    """Three hidden layers of 2,048 units over a 28x28 image."""

    def __init__(self, num_classes: int) -> None:
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs in (784, 2048, 2048):
            layers += [nn.Linear(inputs, 2048), nn.ReLU()]
        super().__init__(*layers, nn.Linear(2048, num_classes))
