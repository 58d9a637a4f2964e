"""Loaders for the models in `steps.py`. Apart from those, they need no import of Lightning."""

import torch
from torch.utils.data import DataLoader, TensorDataset

ROWS = torch.linspace(-1, 1, 96 * 6).view(96, 6).mul(20).sin()


def unlabelled():
    return DataLoader(ROWS, 16)


def two_targets():
    return DataLoader(TensorDataset(ROWS, torch.arange(96) % 3, ROWS.sum(1)), 16)


def pairs_of_ids():
    return DataLoader(TensorDataset(torch.arange(96) % 7, torch.arange(96) % 5), 16)
