"""Translates small models in this process."""

import functools
import subprocess
import sys

from suite.contract.code_model import ModelSource
from suite.models.code.serialization import pack
from suite.models.translate.translating import inspect_with_port
from suite.plan.model_flags import named_model, source_for_data
from tests.data.files import read


@functools.cache
def noise(shape="12x12x3"):
    return read(f"synthetic:{shape}:10", samples=8)


def port_pair(api, model, data=None, any_size=False):
    """Inspects a model with its port. `model` is a function, a --model name or a ModelSource."""
    data = data or noise()
    if not isinstance(model, ModelSource):
        model = named_model(model) if isinstance(model, str) else pack(f"{api}_model", model)
    return inspect_with_port(api, source_for_data(model, api, data), data, any_size=any_size)


def checked_port(api, model, data=None, any_size=False):
    """Returns the port's code, after asserting that the port does the same work."""
    pair = port_pair(api, model, data, any_size)
    assert pair.generated, pair.untranslated
    code = pair.code[pair.generated]
    assert not code.mismatch, f"{code.mismatch.explanation}\n{code.source.text}"
    assert not pair.unpaired, f"{pair.unpaired}\n{code.source.text}"
    assert code.any_size == any_size
    assert code.agreements or pair.code["keras"].agreements
    return code.source.text


def saved(text, path):
    path.write_text(text)
    return ModelSource("build", str(path))


def assert_ruff_passes(folder):
    """Lints the folder with this project's rules, at ruff's default line length."""
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", "--config", "pyproject.toml"]
    done = subprocess.run([*command, "--line-length=88", folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    command = [sys.executable, "-m", "ruff", "format", "--no-cache", "--isolated", "--diff"]
    done = subprocess.run([*command, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
