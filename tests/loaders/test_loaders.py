"""The user's own loader is recorded, checked, and timed as it is."""

import threading
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data

from suite import BadInput, api, cache
from suite.contract import IGNORED
from suite.contract.registry import BUILT_IN, implementation
from suite.engine.disturbance import PauseDetector
from suite.engine.record import new_results
from suite.engine.retry_policy import RetryPolicy
from suite.engine.state import RunState
from suite.loaders.batches import padded
from suite.loaders.conversion import Arrays, torch_arrays
from suite.loaders.feeding import TimedFeed
from suite.parity import checks as parity
from suite.plan import loader_data, planner
from suite.plan.settings import parse_settings
from suite.report.study_page import page_of
from suite.results.sharing import shareable
from suite.workers.jobs import TimeEpochs
from suite.workers.listener import Listener
from suite.workers.process import Worker, run_job
from tests.loaders import sources
from tests.marks import implementations
from tests.running import examining_here, failed, plan

FILE = sources.__file__
BAGS = {f"{own}_model": f"{FILE}:{own}_bag" for own in ("torch", "keras")}


def planned(loader, *contenders, **flags):
    loader = f"{FILE}:{loader}" if isinstance(loader, str) else loader
    settings = {"contenders": contenders or ["pure_torch"], "device": "cpu", "data": loader}
    model = {} if "torch_model" in flags else {"model": "mlp"}
    return planner.Planner().plan(parse_settings(settings | model | flags))


def fed(workload, arrays):
    feed = TimedFeed(workload, {})
    feed.arrays = arrays
    return feed.batches(0)


def recorded(loader, **flags):
    """Records it in this process."""
    with examining_here():
        return planner.Planner().dataset(parse_settings({"data": loader, **flags}), "cpu")


def trial_checks(plan, number=0):
    contender = plan.contenders[number]
    work = plan.assignment(contender)
    measured = run_job(TimeEpochs(work, epochs=1))
    own = implementation(contender.implementation).api
    return parity.check_settings(measured.readback, work.workload, own, epochs=2)


def test_a_run_times_the_loader_and_says_what_it_costs(tmp_path):
    flags = {"data": f"{FILE}:dataset", "model": "mlp", "batch_size": 8, "device": "cpu"}
    flags |= {"contenders": ["pure_torch", "pure_torch:pipeline=preload"], "rounds": 2, "epochs": 1}
    results, _ = api.execute("run", flags, tmp_path, False)
    own, preloaded = results.contenders
    assert results.work == "same" and own.options["pipeline"] == "loader"
    for trial in own.trials:
        assert trial.epoch_s[0] > 0.002 * sources.SAMPLES and trial.turn != "slices"
        assert len(trial.preloaded_s) == len(trial.with_workers_s) == 1
    assert own.trials[1].test_score
    assert not any(trial.preloaded_s for trial in preloaded.trials)
    page = page_of(results)
    assert "The times include your loader" in page.answer[-1]
    assert "left out for pure_torch:pipeline=preload" in page.answer[-1]
    assert "Waiting for your Dataset" in [section.title for section in page.sections]
    assert "sources.py" not in shareable(results).model_dump_json()


PAIRS = {"tf_data": "keras_tf", "with_workers": "keras_tf", "py_dataset": "keras_jax"}


@pytest.mark.parametrize(
    ("loader", "name"),
    [
        pytest.param(loader, name, marks=[pytest.mark.slow] * (PAIRS[loader] != name))
        for loader in PAIRS
        for name in BUILT_IN
    ],
)
def test_every_implementation_gets_every_sample(loader, name):
    plan = planned(loader, name)
    assert plan.workload.data.shape == (12, 10, 3) and plan.workload.task.outputs == 3
    assert plan.workload.data.samples == (40 if loader == "with_workers" else sources.SAMPLES)
    checks = trial_checks(plan)
    assert "samples" in {check.check for check in checks} and not failed(checks)


@implementations("pure_torch", "keras_torch", "keras_jax")
def test_batches_keep_their_own_lengths(name):
    plan = planned("texts", name, batch_size=16, **BAGS)
    own = plan.workload.data
    assert own.varies and own.shape == (16,) and own.loader.tokens == 16 * 7 + 16 * 12 + 12 * 16
    checks = trial_checks(plan)
    assert "tokens" in {check.check for check in checks} and not failed(checks)


def test_a_generated_port_gets_them_padded_only_if_it_takes_one_shape():
    flags = {"torch_model": BAGS["torch_model"], "port": True, "batch_size": 16}
    plan = planned("texts", "pure_torch", "keras_torch", **flags)
    assert plan.workload.data.varies and not any("padded" in notice for notice in plan.notices)
    model = plan.workload.model
    fixed = replace(
        model, code={**model.code, "keras": replace(model.code["keras"], any_size=False)}
    )
    data, notices = loader_data.fitted(plan.workload.data, fixed, plan.settings)
    assert "padded to 16" in notices[0]
    (x, _), *_ = fed(replace(plan.workload, data=data), torch_arrays("cpu", True))
    assert x["x"].shape == x["attention_mask"].shape == (16, 16)


def test_a_contender_that_gets_other_samples_or_tokens_fails():
    own = planned("texts", batch_size=16, torch_model=BAGS["torch_model"])
    workload, job = own.workload, TimeEpochs(own.assignment(own.contenders[0]), 1)
    readback = job.run(lambda event: None).readback
    samples, tokens = readback.trained_on
    for counts, wrong in [
        ((samples, tokens), set()),
        ((samples - 1, tokens), {"samples"}),
        ((samples, samples * 16), {"tokens"}),
    ]:
        own = replace(readback, trained_on=counts)
        assert failed(parity.check_settings(own, workload, "torch", epochs=2)) == wrong


IDS = torch.arange(48).reshape(6, 8) % 7
MASKS = torch.arange(6 * 25).reshape(6, 1, 5, 5) % 3


@pytest.mark.parametrize(
    ("batch", "task", "shape", "first_target"),
    [
        ((torch.ones(6, 4), torch.arange(6) + 1), ("classification", 7), (4,), 1),
        ((torch.ones(6, 4), torch.eye(6)[:, :1]), ("classification", 2), (4,), 1),
        ((torch.ones(6, 4), torch.arange(6) + 0.5), ("regression", 1), (4,), [0.5]),
        ((torch.ones(6, 9, 2), torch.ones(6, 3)), ("multilabel", 3), (9, 2), [1, 1, 1]),
        ((torch.ones(6, 3, 5, 5), MASKS), ("segmentation", 3), (5, 5, 3), MASKS[0, 0]),
        (
            (torch.ones(6, 3, 5, 5), MASKS / 4),
            ("regression", 1),
            (5, 5, 3),
            MASKS[0, 0, ..., None] / 4,
        ),
        ({"input_ids": IDS}, ("next_token", 7), (8,), [1, 2, 3, 4, 5, 6, 0, IGNORED]),
        ((IDS[:, :-1], IDS[:, 1:]), ("next_token", 7), (7,), IDS[0, 1:]),
        ((IDS, IDS > 0, torch.arange(6)), ("classification", 6), (8,), 0),
    ],
)
def test_live_batches_equal_the_recorded_ones(batch, task, shape, first_target):
    own = recorded(data.DataLoader([batch], batch_size=None))
    assert (own.task.name, own.task.outputs, own.shape) == (*task, shape)
    assert np.array_equal(own.array("y_train")[0], first_target)
    workload = replace(plan("pure_torch").workload, data=own)
    for arrays in Arrays(), torch_arrays("cpu", False):
        ((x, y),) = fed(workload, arrays)
        live = [*x.values(), y] if isinstance(x, dict) else [x, y]
        for found, wanted in zip(live, own.split("train").arrays.values(), strict=True):
            assert np.array_equal(found, wanted) and np.asarray(found).dtype == wanted.dtype


@given(st.lists(st.integers(1, 5), min_size=2, max_size=2), st.sampled_from(["x", "y"]))
def test_padding_keeps_what_fits_and_adds_nothing_that_counts(shape, name):
    found = padded(np.ones((2, 3, 3), int), shape, name)
    assert found.shape == (2, *shape) and (found == 1).sum() == 2 * np.minimum(shape, 3).prod()
    assert {*found.ravel()} <= {1, IGNORED if name == "y" else 0}


@pytest.mark.slow
def test_a_tf_data_object_travels_as_its_graph():
    source, refusal = run_job(sources.PackOnTensorFlow())
    with mock.patch("suite.plan.loader_data.pack_loader", lambda _: source):
        plan = planned(sources.tf_data, "keras_tf")
    assert plan.workload.data.loader.title == "tf.data.Dataset" and not failed(trial_checks(plan))
    assert "this tf.data pipeline calls Python" in refusal and plan.workload.data.loader.autotunes


def test_an_endless_loader_asks_for_its_steps():
    with pytest.raises(BadInput, match=r"endless.*sources\.py, line \d+: def endless.*--steps N"):
        recorded(sources.endless)
    own = recorded(sources.endless, steps=5)
    feed = TimedFeed(replace(plan("pure_torch").workload, data=own), {})
    assert [len([*feed.batches(epoch)]) for epoch in range(2)] == [5, 5] and own.samples == 20
    with pytest.raises(BadInput, match="--steps is for a loader"):
        plan("pure_torch", steps=5)


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ("raising", r"raised KeyError: 'no such picture' \(sources.py, line \d+: raise KeyError"),
        ("raising_in_workers", r"KeyError: 'no such picture' \(sources.py, line \d+: raise Key"),
        ("hanging", r"no batch for 2 s \(sources.py, line \d+: time.sleep"),
        ("hanging_in_workers", r"no batch for 2 s \(sources.py, line \d+: def __getitem__"),
        ("empty", r"gives no samples \(sources.py, line \d+: def __getitem__"),
    ],
)
def test_a_broken_loader_is_named_by_its_line_and_leaves_no_process(loader, message, monkeypatch):
    started, close = [], Worker.close

    def noting_its_processes(worker):
        started.extend(worker.processes())
        close(worker)

    monkeypatch.setattr(Worker, "close", noting_its_processes)
    with pytest.raises(BadInput, match=message):
        planned(loader, timeout=2 if "hanging" in loader else None)
    alive = psutil.wait_procs(started, timeout=1)[1]
    assert started and all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_loader_that_cannot_be_sent_names_the_line_that_gave_it():
    locked = sources.Pictures()
    locked.lock = threading.Lock()
    with pytest.raises(BadInput, match=r"cannot be sent.*test_loaders\.py, line.*lock.*a function"):
        recorded(locked)


@pytest.mark.parametrize(
    ("batch", "flags", "message"),
    [
        ((torch.ones(4, 2), ["a"] * 4), {}, "no arrays of samples and labels"),
        ((torch.ones(4, 2), torch.ones(4), torch.ones(4)), {}, "without a name"),
        ({"x": torch.ones(4, 2)}, {}, "have no labels"),
        ({"x": torch.ones(4, 2)}, {"label": "kind"}, "have no kind. Choose from: x"),
        ((torch.ones(4, 2), -torch.arange(4)), {}, "negative labels"),
        ((torch.ones(4, 2), torch.arange(4)), {"image_size": 8}, "Remove --image-size"),
    ],
)
def test_batches_that_cannot_be_trained_on_are_refused(batch, flags, message):
    with pytest.raises(BadInput, match=message):
        recorded(data.DataLoader([batch], batch_size=None), **flags)


def test_a_batch_size_that_the_loader_ignores_is_refused():
    with pytest.raises(BadInput, match="makes batches of 8"):
        planned("with_workers", batch_size=16)


class Photos(sources.Pictures):
    def __getitem__(self, row):
        return Image.fromarray(np.uint8(80 * self.x[row])), "cat" if row % 2 else "dog"


def test_a_dataset_that_needs_preparing_is_read_once_and_the_answer_says_so(workers, tmp_path):
    flags = {"data": Photos(), "contenders": ["pure_torch"], "device": "cpu", "rounds": 1}
    results, _ = api.execute("run", flags, tmp_path, False)
    assert "leave out your own loading" in page_of(results).answer[-1]


def test_runs_of_other_batches_or_workers_are_told_apart():
    def digest(scale, workers):
        samples = data.TensorDataset(scale * torch.eye(4), torch.arange(4))
        return recorded(data.DataLoader(samples, 2, shuffle=True, num_workers=workers)).sha256

    assert len({digest(1, 0), digest(1, 0), digest(2, 0), digest(1, 1)}) == 3


@pytest.mark.parametrize(("autotunes", "turn"), [(False, "epochs"), (True, "serial")])
def test_no_turn_hides_or_lengthens_a_loaders_waiting(autotunes, turn):
    own = recorded(data.DataLoader(sources.Pictures(), 8))
    own = replace(own, loader=replace(own.loader, autotunes=autotunes))
    with mock.patch.object(planner.Planner, "dataset", lambda *_: own):
        both = plan("pure_torch", "keras_tf", batch_size=8)
    state = RunState(both, new_results(both), print, Listener(), PauseDetector(), None)
    assert RetryPolicy(state, False).choose_turn() == turn


@pytest.mark.parametrize("wrap", [sources.OnDevice, sources.Proxy])
def test_a_wrapped_dataloader_is_a_loader(wrap):
    own = recorded(wrap(data.DataLoader(sources.Pictures(), 8)))
    assert own.loader.steps == 6 and own.samples == sources.SAMPLES
    if wrap is sources.Proxy:
        feed = TimedFeed(replace(plan("pure_torch").workload, data=own), {"workers": 2})
        assert feed.opened.loader.inner.num_workers == 2


def test_a_recorded_loader_is_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("EPOCHBENCH_CACHE", str(tmp_path))
    monkeypatch.setenv("EPOCHBENCH_CACHE_GB", "0")
    folder = recorded(sources.endless, steps=2).folder
    time.sleep(0.02)  # File times are coarse.
    with cache.in_use():
        assert folder.exists()
    assert not folder.exists()


def test_tensorflow_does_not_make_a_loaders_error_its_own():
    with pytest.raises(BadInput, match=r"^Your loader raised KeyError: 'no such picture'"):
        trial_checks(planned("raising_in_training", "keras_tf"))
