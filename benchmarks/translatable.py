"""How many public models get a checked port? `python benchmarks/translatable.py timm|hf [NAME...]`.

`timm` takes the smallest model of each family that has one under 40 million parameters, on 64x64
images if it runs on those. `hf` takes sixteen Hugging Face text classifiers in small
configurations, on ids with padding. Nothing is downloaded. It prints every outcome, and exits 1 if
under 80 of 85 or 14 of 16 are "same".
"""

import contextlib
import os
import sys
import tempfile
import time
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from typing import Any

os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="cpu")

import numpy as np
import timm
import torch
import transformers

from suite.data.prepare import prepare
from suite.data.raw import Flags
from suite.models.code import torch_model
from suite.models.translate.translating import inspect_with_port
from suite.plan.model_flags import named_model, source_for_data

TEXT_MODELS = ("bert", "distilbert", "roberta", "albert", "electra", "deberta-v2", "mpnet")
TEXT_MODELS += (
    "modernbert",
    "gpt2",
    "gpt_neox",
    "llama",
    "qwen2",
    "gemma",
    "mistral",
    "opt",
    "phi",
)
SMALL = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 64, "hidden_dim": 64, "ffn_dim": 64, "num_key_value_heads": 2}
SMALL |= {"embedding_size": 16, "word_embed_proj_dim": 32, "head_dim": 8, "local_attention": 8}
SMALL |= {"pad_token_id": 1}
WANTED = {"timm": 80 / 85, "hf": 14 / 16}


class WithoutInitialising(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        in_place = func.__name__.endswith("_") and not func.__name__.endswith("__")
        return (args or [kwargs["tensor"]])[0] if in_place else func(*args, **(kwargs or {}))


def smallest_of(family: str) -> str | None:
    sizes = {}
    for name in timm.list_models(module=family, exclude_filters="test_*"):
        with torch.device("meta"), WithoutInitialising(), contextlib.suppress(Exception):
            sizes[name] = sum(p.numel() for p in timm.create_model(name).parameters())
    name = min(sizes, key=sizes.__getitem__, default=None)
    return name if name and sizes[name] < 40e6 else None


def images_for(name: str) -> Any:
    source, size = replace(named_model(f"timm:{name}"), input_shape=(3, 64, 64), classes=10), 64
    try:
        with torch.no_grad():
            torch_model.build(source)(torch.zeros(2, 3, 64, 64))
    except Exception:
        size = timm.get_pretrained_cfg(name).input_size[1]
    return prepare(f"synthetic:{size}x{size}x3:10", Flags(samples=3)).dataset


def padded_ids() -> Any:
    mask = np.arange(16) < np.array([16, 5, 9, 12])[:, None]
    ids = np.where(mask, np.random.default_rng(0).integers(3, 100, mask.shape), 1)
    data = {"input_ids": ids, "attention_mask": mask.astype(int)}, np.arange(4) % 2
    return prepare(data, Flags(inputs="tokens", extra_inputs="attention_mask")).dataset


def save_small_config(kind: str, folder: str) -> None:
    usual = transformers.AutoConfig.for_model(kind)
    own = {key: value for key, value in SMALL.items() if hasattr(usual, key)}
    transformers.AutoConfig.for_model(kind, **own).save_pretrained(folder)


def outcome(library: str, name: str) -> str | None:
    """`name` is a kind of text model, or a family or a model of timm."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    is_family = library == "timm" and name in timm.list_modules()
    if is_family and not (name := smallest_of(name)):
        return None
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        try:
            if library == "hf":
                save_small_config(name, folder)
            data = padded_ids() if library == "hf" else images_for(name)
            source = named_model(f"hf:{folder}" if library == "hf" else f"timm:{name}")
            pair = inspect_with_port("torch", source_for_data(source, "torch", data), data)
            differs = pair.generated and pair.code["keras"].mismatch
            found = (
                pair.untranslated or (differs and differs.explanation) or pair.unpaired or "same"
            )
        except Exception as error:
            found = f"failed with {error!r}"
    print(f"{name} ({time.perf_counter() - began:.0f} s): {found}", flush=True)
    return found


def in_own_process(library: str, name: str) -> str | None:
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        try:
            return pool.submit(outcome, library, name).result()
        except BrokenExecutor:
            print(f"{name}: crashed", flush=True)
            return "crashed"


if __name__ == "__main__":
    library, *names = sys.argv[1:]
    names = names or (TEXT_MODELS if library == "hf" else timm.list_modules())
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as threads:
        outcomes = list(filter(None, threads.map(in_own_process, [library] * len(names), names)))
    print(f"{outcomes.count('same')} of {len(outcomes)} are the same as their ports.")
    sys.exit(outcomes.count("same") / len(outcomes) < WANTED[library])
