"""`--mode inference`: parity of the call that is timed, and its latencies."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

import suite
from suite.contract.registry import implementation
from suite.frameworks.options import CALLS
from suite.parity import checks as parity
from suite.parity.jobs import PredictOnce
from suite.parity.reference.training import brief_workload, train_reference
from suite.workers.process import run_job
from tests.implementations import probes
from tests.marks import implementations
from tests.running import epochbench, failed, plan

EVERY_LAYER = {"model": "tests/fixtures/model-v1.toml", "mode": "inference"}


def job(planned):
    return PredictOnce(planned.assignment(planned.contenders[0]), brief_workload(planned.workload))


def failures(planned, evidence):
    api = implementation(planned.contenders[0].implementation).api
    reference = train_reference(brief_workload(planned.workload), api)
    return failed(parity.check_prediction(evidence, reference, planned.workload, api))


@implementations("keras_jax")
def test_every_way_to_call_gives_the_references_outputs(name):
    ways = [""] if name == "pure_torch" else [f",call={call}" for call in CALLS]
    plans = [plan(f"{name}:tuned{way}", batch_size=3, **EVERY_LAYER) for way in ways]
    plans.append(plan(f"{name}:tuned", batch_size=1, **EVERY_LAYER))
    answers, _ = run_job(probes.Several([*map(job, plans)]))
    assert not [found for found in map(failures, plans, answers) if found]


@pytest.mark.parametrize("model", ["convnet", "resnet20"])  # They have dropout and BatchNorm.
def test_a_call_in_training_mode_fails(model, monkeypatch):
    from pure_torch import training

    planned, predict = plan("pure_torch", model=model, mode="inference"), training.predict
    monkeypatch.setattr(training, "predict", lambda net, *given: predict(net.train(), *given))
    assert failures(planned, job(planned).run(lambda event: None)) == {"logits"}


def test_a_run_gives_latencies_and_tells_keras_calls_apart(tmp_path):
    flags = ["--mode", "inference", "--model", "mlp", "--batch-size", 1, "--samples", 30]
    flags += ["--device", "cpu", "--rounds", 1, "--out", tmp_path]
    done = epochbench("run", "pure_torch", "keras_torch", *flags)
    assert done.returncode == 0, done.stderr
    results = suite.load(tmp_path)
    for contender in results.contenders:
        (trial,) = contender.trials
        assert len(trial.latency_s) == 5 * 30 and not trial.loss and trial.test_score is None
        assert sum(trial.latency_s) <= 1.001 * sum(trial.epoch_s)
    assert [set(c.trials[0].alternatives_s) for c in results.contenders] == [set(), set(CALLS)]
    assert results.work == "same" and "inference with mlp" in done.stdout
    assert results.workload.model.flops_per_sample < plan(model="mlp").epoch_flops / 200 / 2


def test_the_tail_is_given_only_with_enough_batches():
    results = suite.load("tests/fixtures/results-v1-inference.json")
    trials = results.contenders[0].trials
    for trial in trials:
        trial.latency_s = []
    trials[0].latency_s = [n / 1e3 for n in range(1, 102)]
    assert "51.0 ms 0.100 s 101" in " ".join(str(results).split())
    trials[0].latency_s = trials[0].latency_s[:99]
    assert "50.0 ms - 99" in " ".join(str(results).split())


def test_an_option_of_the_other_mode_is_refused_and_tuned_leaves_it_out():
    planned = plan("pure_torch:fused", "pure_torch:tuned", mode="inference")
    named, tuned = planned.contenders
    assert "fused is for training only" in named.unavailable and not tuned.options["fused"]
    assert "call is for inference only" in plan("keras_tf:call=direct").contenders[0].unavailable


def test_a_run_of_the_other_mode_is_another_workload():
    from suite.engine.record import workload_facts

    training = plan("pure_torch", samples=64)
    inference = replace(training, workload=replace(training.workload, inference=True))
    assert workload_facts(training).differences(workload_facts(inference))


@pytest.mark.slow
def test_a_generated_port_is_checked_against_the_users_model():
    flags = ["--model", "torchvision:resnet18", "--data", "synthetic:32x32x3:10", "--device", "cpu"]
    done = epochbench("check", "pure_torch:tuned", "keras_tf:tuned", "--mode", "inference", *flags)
    assert done.returncode == 0, done.stdout + done.stderr


def test_outputs_may_be_further_off_where_torch_approximates_gelu():
    planned = plan("pure_torch", model="mlp", mode="inference")
    found = job(planned).run(lambda event: None)
    found = replace(found, logits=found.logits * 1.001)
    assert failures(planned, found) == {"logits"}
    found = replace(found, readback=replace(found.readback, approximates=True))
    assert not failures(planned, found)
    assert failures(planned, replace(found, logits=found.logits * 1.01)) == {"logits"}


@pytest.mark.parametrize("mode", ["training", "inference"])
def test_torchs_fused_transformer_layer_counts_only_for_inference_on_cuda(mode):
    from pure_torch.trainer import Trainer

    data = {"data": "synthetic:8:2", "inputs": "tokens", "samples": 32}
    planned, x = plan("pure_torch", model="transformer", mode=mode, **data), np.ones((2, 8), int)
    trainer = Trainer(planned.workload, "cpu", planned.contenders[0].options)
    name = "_transformer_encoder_layer_fwd"
    with mock.patch.object(torch, name, wraps=getattr(torch, name)) as fused:
        trainer.predict(x)
    assert fused.called == (mode == "inference")
    if fused.called:
        trainer.request(x)
    assert not trainer.readback().approximates
    trainer.device, trainer._compute_type = "cuda:0", lambda: torch.float32
    assert trainer.readback().approximates == fused.called
