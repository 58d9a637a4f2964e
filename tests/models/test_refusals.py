"""What is given as a model or a loss either works, or is refused for its true cause."""

from unittest import mock

import huggingface_hub.errors
import pytest
import torch

import suite
from suite import BadInput, hub
from tests.running import plan


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("net.py", r"is Python code.*--torch-model \S*net.py:FUNCTION"),
        ("net.py:build", r"is Python code.*--torch-model \S*net.py:FUNCTION"),
        ("net.H5", "save it as a .keras file"),
        ("net.pt", "is a checkpoint.*--torch-model"),
        ("net.pt2", "is an exported graph"),
        ("net.pkl", "neither TOML nor a .keras file"),
    ],
)
def test_a_file_that_is_no_model_file(given, message, tmp_path):
    (tmp_path / given.partition(":")[0]).write_bytes(b"\x80\x04\0")
    with pytest.raises(BadInput, match=message):
        plan("pure_torch", model=str(tmp_path / given))


@pytest.mark.parametrize(
    ("kind", "call", "message"),
    [
        ("GatedRepoError", "snapshot_download", "is gated. Accept its terms.*HF_TOKEN"),
        ("RepositoryNotFoundError", "model_info", "no public model of that name"),
    ],
)
def test_a_model_that_the_hub_withholds(kind, call, message, monkeypatch):
    files = [mock.Mock(rfilename=name, size=1) for name in ("config.json", "model.safetensors")]
    error = getattr(huggingface_hub.errors, kind)("401", response=mock.Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: mock.Mock(siblings=files))
    monkeypatch.setattr(huggingface_hub, call, mock.Mock(side_effect=error))
    with pytest.raises(BadInput, match=message):
        hub.model_folder("someone/withheld")


def test_a_librarys_function_is_a_loss(workers, tmp_path):
    loss = torch.nn.functional.cross_entropy
    results = suite.run("pure_torch", torch_loss=loss, rounds=1, device="cpu", out=tmp_path)
    assert results.flags["torch_loss"] == "torch.nn.functional:cross_entropy"
