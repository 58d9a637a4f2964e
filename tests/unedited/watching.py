"""Writes scripts into a folder, and has them watched from there."""

import contextlib
import textwrap

from suite.plan.planner import Planner
from suite.plan.settings import parse_settings

LOOP = """
import torch
from torch import nn
model = nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def step():
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
"""


def written(folder, *parts):
    (folder / "train.py").write_text("".join(map(textwrap.dedent, parts)))


def watched(folder, *parts, arguments=""):
    written(folder, *parts)
    with contextlib.chdir(folder):
        return Planner().watch(parse_settings({"script": f"train.py {arguments}"}))


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}
