"""Hugging Face models. All but the marked tests use a small one that they save in a folder."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from suite import BadInput, api, hub
from suite.contract.registry import BUILT_IN
from suite.engine.engine import Engine
from suite.report.study_page import page_of
from suite.results.sharing import shareable
from tests.running import epochbench, plan

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "fine", "dull", "film", "very", "."]
TEXTS = ["A fine film.", "Dull.", "A very, very dull film.", "Very fine."] * 5
#: Runs a port with Keras alone, on the rows of each batch that it is given.
WITHOUT_US = """
import runpy, sys, keras, numpy as np
sys.modules["suite"] = sys.modules["transformers"] = None
model, saved = runpy.run_path("port.py")["build"]("port.safetensors"), np.load("case.npz")
for rows in (slice(1), slice(1, 4)):
    inputs = {name: saved[name][rows] for name in saved if name != "logits"}
    logits = keras.ops.convert_to_numpy(model(inputs if len(inputs) > 1 else inputs["input_ids"]))
    print(np.abs(logits - saved["logits"][rows]).max())
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    import transformers

    folder = tmp_path_factory.mktemp("private") / "tiny"
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(WORDS), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)}).save_pretrained(folder)
    pd.DataFrame({"text": TEXTS, "mood": [1, 0, 0, 1] * 5}).to_csv(folder / "a.csv", index=False)
    return folder


@pytest.mark.parametrize("other", ["keras_tf", pytest.param("keras_jax", marks=pytest.mark.slow)])
def test_a_text_classifier_is_the_same_in_other_frameworks(other, folder):
    flags = {"data": folder / "a.csv", "label": "mood", "samples": None, "batch_size": 8}
    planned = plan("pure_torch", other, model=f"hf:{folder}", freeze="bert.embeddings", **flags)
    batch = planned.workload.data.split("train").inputs
    assert batch["x"][1].tolist() == [2, 7, 10, 3, 0, 0, 0, 0, 0]
    assert batch["attention_mask"][1].sum() == 4 and "token_type_ids" in batch
    results = Engine().check(planned)
    assert [(c.status, c.reason) for c in results.contenders] == [("ok", None)] * 2
    assert results.work == "same" and results.workload.model.name == "hf:tiny"
    assert folder.parent.name not in shareable(results).model_dump_json()


@pytest.mark.slow
def test_a_models_own_loss_is_the_same_in_every_implementation(folder):
    flags = {"data": folder / "a.csv", "label": "mood", "samples": None, "loss": "model"}
    results = Engine().check(plan(*BUILT_IN, model=f"hf:{folder}", batch_size=8, **flags))
    assert [(c.status, c.reason) for c in results.contenders] == [("ok", None)] * len(BUILT_IN)


def test_code_that_comes_with_a_model_is_never_run(folder, tmp_path, monkeypatch):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    from suite.models.code.catalogs import CATALOGS

    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    assert not CATALOGS["hf"]("tiny", (8,), 2, "classification", str(folder)).use_kernels
    with pytest.raises(BadInput, match="code of its own needs a function of yours"):
        CATALOGS["hf"]("own", (8,), 10, "next_token", str(tmp_path))
    assert not (tmp_path / "ran").exists()
    with pytest.raises(BadInput, match="neither a folder nor a model's name"):
        hub.model_folder("./absent")


def test_text_needs_no_model_and_is_reported_in_tokens_and_perplexity(tmp_path):
    (tmp_path / "book.txt").write_text(" ".join(TEXTS * 2))
    given = {"data": tmp_path / "book.txt", "max_length": 16, "device": "cpu", "rounds": 1}
    results, _ = api.execute("run", given | {"contenders": ["pure_torch"]}, tmp_path / "out", False)
    assert (results.workload.model.name, results.workload.task) == ("transformer", "next_token")
    assert 1 < results.contenders[0].trials[0].test_score < len(set("".join(TEXTS)))
    assert all(word in str(page_of(results).sections) for word in ("tokens/s", "perplexity"))


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["distilbert-base-uncased-finetuned-sst-2-english", "distilgpt2"])
def test_a_pretrained_port_gives_the_originals_logits_without_us(name, folder, tmp_path):
    import transformers

    name, is_gpt = f"distilbert/{name}", "gpt" in name
    (tmp_path / "book.txt").write_text(" ".join(TEXTS * 3))
    data = ["book.txt", "--max-length", 9] if is_gpt else [folder / "a.csv", "--label", "mood"]
    done = epochbench("port", f"hf:{name}", "--out", "port.py", "--data", *data, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if is_gpt:
        inputs = {
            "input_ids": tokenizer(" ".join(TEXTS), return_tensors="pt")
            .input_ids[0, :36]
            .view(4, 9)
        }
    else:
        encoded = tokenizer([TEXTS[2], *TEXTS[:3]], padding=True, return_tensors="pt")
        inputs = {key: encoded[key] for key in ("input_ids", "attention_mask")}
    kind = "CausalLM" if is_gpt else "SequenceClassification"
    original = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)
    np.savez(tmp_path / "case.npz", logits=original(**inputs).logits.detach(), **inputs)
    for backend in ("torch", "tensorflow", "jax"):
        ran = subprocess.run(
            [sys.executable, "-c", WITHOUT_US],
            cwd=tmp_path,
            env=os.environ | {"KERAS_BACKEND": backend},
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stderr
        print(name, backend, ran.stdout.split())
        # GPT-2's logits are near -100, where float32's own rounding reaches 1e-4.
        assert max(map(float, ran.stdout.split())) < (3e-4 if is_gpt else 1e-4)
