"""Every task, kind of input and augmentation, in every implementation."""

import numpy as np
import pytest
import torch

from suite.contract import Augmentation, CodeModel
from suite.contract.registry import BUILT_IN, implementation
from suite.parity import checks as parity
from suite.parity.jobs import TrainBriefly
from suite.parity.reference.training import brief_workload, train_reference
from suite.parity.reference.user_model import train_users_model
from suite.workers.process import run_job
from tests.implementations.probes import Several
from tests.marks import implementations
from tests.models.task_models import plan_task
from tests.running import checks_here, failed, plan

KINDS = (
    *("binary", "multilabel", "regression", "two targets"),
    *("masks", "outlines", "depths", "series", "tokens", "tagged"),
    *("void", "void outlines", "padded"),
)
#: Quick tests have these in another form.
SLOW = ("masks", "tagged", "void outlines", "padded")
PIPELINES = [
    f"{name}:pipeline={kind}"
    for name in BUILT_IN
    for kind in implementation(name).option("pipeline").choices[:-1]  # The last is for a loader.
]
references = {}


def reference(brief, api):
    own = isinstance(brief.model, CodeModel)
    # Each examination gives Keras' layers new names.
    key = brief, api, own and brief.model.code[api].tensors
    if key not in references:
        references[key] = (
            train_users_model(brief, api, lambda stage: None)
            if own
            else train_reference(brief, api)
        )
    return references[key]


def problems(cases):
    """Each case is a plan and one of its contenders. They share one worker."""
    jobs = [TrainBriefly(p.assignment(c), brief_workload(p.workload)) for p, c in cases]
    found = []
    for (planned, contender), job, evidence in zip(
        cases, jobs, run_job(Several(jobs))[0], strict=True
    ):
        api, workload = implementation(contender.implementation).api, planned.workload
        checks = parity.check_all(evidence, reference(job.brief, api), workload, api)
        assert "loss" in [check.check for check in checks]
        code = workload.code(api)
        if text := parity.explain(checks) or (code and code.mismatch):
            found.append((contender.name, workload.task, workload.data.inputs, text))
    return found


def cases(plans, name):
    return [
        (planned, contender)
        for planned in plans
        for contender in planned.contenders
        if contender.implementation == name and not contender.unavailable
    ]


@pytest.fixture(scope="module")
def plans(images):
    """Masks have every part that augmentation moves, and tokens every type that differs."""
    by_row = [each for each in PIPELINES if each.endswith(("per_sample", "stream"))]
    found = [plan_task(kind, images, *BUILT_IN) for kind in KINDS if kind not in SLOW]
    found.append(plan_task("masks", images, *PIPELINES, augment="flip,crop", normalize="dataset"))
    found.append(plan_task("tagged", images, *BUILT_IN, *by_row))
    found += [plan(*BUILT_IN, model="mlp", augment=one) for one in ("flip", "crop")]
    assert not [p.workload.model for p in found if getattr(p.workload.model, "unpaired", None)]
    return found


@implementations("keras_jax")
def test_every_task_and_augmentation_passes(name, plans):
    # JAX compiles for seconds in each case, and has no code of its own for a loss.
    assert not problems(cases(plans[6 * (name == "keras_jax") :], name))


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("kind", KINDS)
def test_every_task_in_every_pipeline_and_in_16_bits(name, kind, images):
    pictures = kind not in ("series", "tokens", "tagged", "padded")
    own = [each for each in PIPELINES if each.startswith(f"{name}:")]
    own += [f"{name}:pipeline=per_sample,workers=2"] * ("torch" in name)
    plans = [plan_task(kind, images, *own, augment="flip,crop" if pictures else None)]
    # Under autocast, torch gives an LSTM to oneDNN even on a CPU on which that lacks 16 bits.
    plain = f"{name}:onednn=off" if (kind, name) == ("series", "pure_torch") else name
    plans += [plan_task(kind, images, plain, precision=p) for p in ("bfloat16", "float16")]
    assert not problems(cases(plans, name))


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        ("regression", torch.nn.functional.l1_loss),
        ("two targets", lambda a, b: torch.nn.functional.mse_loss(a, b) / 2),
        ("binary", lambda a, b: torch.nn.functional.mse_loss(a.sigmoid()[:, 0], b.float())),
        ("multilabel", torch.nn.functional.cross_entropy),
        ("masks", lambda a, b: torch.nn.functional.cross_entropy(a, b, reduction="sum")),
        ("void", lambda a, b: torch.nn.functional.cross_entropy(a, b.clamp(min=0))),
        ("void", lambda a, b: torch.nn.functional.cross_entropy(a, b, reduction="none").mean()),
    ],
)
def test_a_wrong_loss_fails(kind, wrong, images, monkeypatch):
    monkeypatch.setattr("pure_torch.trainer.torch_criterion", lambda *_: wrong)
    planned = plan_task(kind, images, "pure_torch")
    brief = brief_workload(planned.workload)
    evidence = TrainBriefly(planned.assignment(planned.contenders[0]), brief).run(lambda e: None)
    checks = parity.check_all(evidence, reference(brief, "torch"), planned.workload, "torch")
    # Before training, an ignored pixel has about the same loss as any other.
    assert parity.explain(checks).startswith(("loss is off", *["update_"] * (kind == "void")))


@pytest.mark.parametrize("fault", ["no flip", "the first epoch's moves", "grey padding"])
def test_other_augmentation_fails(fault, monkeypatch):
    from suite.frameworks.torch import augmentation, preload

    moved, augmented = augmentation._moved, augmentation.augmented
    place, wrong = {
        "no flip": ("_moved", lambda x, how, *rest: moved(x, Augmentation(crop=True), *rest)),
        "grey padding": ("_moved", lambda *given: moved(*given[:-1], torch.zeros(()))),
        "the first epoch's moves": ("augmented", lambda b, w, _, *r: augmented(b, w, 0, *r)),
    }[fault]
    monkeypatch.setattr(augmentation if place == "_moved" else preload, place, wrong)
    assert "batches" in failed(checks_here(plan("pure_torch", model="mlp", augment="flip,crop")))


def test_masks_that_stay_where_they_were_fail(images, monkeypatch):
    from suite.frameworks.torch import augmentation

    moved = augmentation._moved
    monkeypatch.setattr(augmentation, "_moved", lambda x, *r: moved(x, *r) if x.ndim == 4 else x)
    planned = plan_task("masks", images, "pure_torch", augment="flip")
    brief = brief_workload(planned.workload)
    evidence = TrainBriefly(planned.assignment(planned.contenders[0]), brief).run(lambda e: None)
    checks = parity.check_training(evidence, reference(brief, "torch"), brief)
    assert parity.explain(checks).startswith("batches is off")


@pytest.mark.parametrize("channels", [1, 3])
def test_augmented_batches_keep_the_memory_layout(channels):
    from suite.frameworks.torch.preload import Preloaded

    workloads = [
        plan("pure_torch", channels=channels, augment=how).workload
        for how in (None, "flip", "crop", "flip,crop")
    ]
    pipelines = (Preloaded(w.data.split("train"), w.sampler, "cpu", True) for w in workloads)
    plain, *others = (next(each.batches(0))[0] for each in pipelines)
    assert all(x.stride() == plain.stride() and not np.array_equal(x, plain) for x in others)
