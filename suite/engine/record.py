"""Makes the results that a run starts from: empty ones, or stored ones that it may resume."""

import hashlib
import site
import uuid
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from suite.contract import CodeModel, Dataset, Workload
from suite.contract.optimizer import BASIC
from suite.contract.registry import implementation
from suite.data.export import examples, thumbnail_base64
from suite.errors import BadInput, DataNotice, Remark
from suite.parity.checks import explain
from suite.plan import machine
from suite.plan.candidates import with_choice
from suite.plan.plan import Plan
from suite.plan.replicas import has_batch_norm
from suite.plan.settings import command_line, object_flags, storable
from suite.results.facts import (
    DataFacts,
    Example,
    LoaderFacts,
    Machine,
    ModelFacts,
    Quote,
    WorkloadFacts,
)
from suite.results.privacy import scrub
from suite.results.schema import ContenderResult, Results, ScriptFacts
from suite.results.sharing import shareable_name
from suite.results.study import Study
from suite.workers.handle import WorkerFailed


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def machine_of(plan: Plan) -> Machine:
    return machine.describe_machine(None if plan.device.id == "cpu" else plan.device.name)


def workload_facts(plan: Plan) -> WorkloadFacts:
    workload = plan.workload
    data, model = workload.data, workload.model
    quoting = [text for text in plan.notices if isinstance(text, DataNotice)]
    replicated = any(contender.replicas for contender in plan.contenders)
    return WorkloadFacts(
        data=DataFacts(
            name=scrub(data.name, words=True),
            samples=data.samples,
            sha256=data.sha256,
            test_samples=data.test_samples,
            shape=list(data.shape),
            inputs=data.inputs,
            public=plan.has_public_data,
            notices=[scrub(text) for text in dict.fromkeys([*data.notices, *quoting])],
            loader=_loader_facts(data),
            examples=[
                Example(label=label, png_base64=thumbnail_base64(picture))
                for label, picture in examples(data, 10)
            ],
        ),
        model=ModelFacts(
            name=scrub(model.name, words=True),
            parameters=model.parameters,
            flops_per_sample=workload.flops_per_sample,
            sha256=model.sha256,
            classes=len(data.classes) if workload.task.has_classes and model.outputs else None,
            traced=isinstance(model, CodeModel),
            fingerprint=model.fingerprint,
            traced_with=_packages() if model.code else None,
            generated=model.generated,
        ),
        optimizer=_recipe(plan),
        batch_size=workload.batch_size,
        precision=workload.precision,
        seed=workload.seed,
        load_only=plan.settings.load_only,
        mode=workload.mode,
        task=workload.task.name,
        augment=workload.augmentation.names,
        replicas=list(plan.settings.replicas),
        nodes=plan.settings.nodes,
        sync_batch_norm=plan.settings.sync_batch_norm and replicated and has_batch_norm(workload),
        freeze=plan.settings.freeze or "",
        code=_code_digests(workload),
    )


def _code_digests(workload: Workload) -> dict[str, str]:
    model, data, parts = workload.model, workload.data, dict[str, object]()
    if isinstance(model, CodeModel):
        parts["model"] = model.imports
    if workload.loss:
        parts["loss"] = workload.loss.imports
    if loader := data.loader:  # Which of its arrays are used is part of its work.
        used = [loader.places.get(name) for name in ("y", *data.input_names)]
        parts["loader"] = loader.imports, used, loader.label_step
    return {part: _digest(facts) for part, facts in parts.items()}


def _packages() -> str:
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    return _digest(sorted(path.name for each in folders for path in Path(each).glob("*-info")))


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _loader_facts(data: Dataset) -> LoaderFacts | None:
    if not (loader := data.loader):
        return None
    return LoaderFacts(
        kind=loader.title if loader.library else "iterable",
        steps=loader.steps,
        spare_workers=loader.spare_workers,
        padded=loader.pads,
        filled=loader.tokens / data.samples / data.shape[0] if data.varies and loader.tokens else 1,
    )


def _recipe(plan: Plan) -> dict[str, str | float]:
    """Settings that the first release lacked are left out at their defaults, so runs compare."""
    optimizer, task = plan.workload.optimizer, plan.workload.task
    if plan.workload.model.script and not plan.workload.model.code:
        return {"name": "its own optimizer"}
    weights = ",".join(f"{weight:g}" for weight in task.class_weights)
    if plan.settings.class_weights == "balanced":
        weights = "balanced"  # The numbers would tell how often each class occurs.
    loss = "model" if task.model_gives_loss else ""
    if own := plan.workload.loss:
        loss = scrub(f"{own.name} {own.sha256[:8]}", words=True)
    of_loss: dict[str, str | float] = {
        "label_smoothing": task.label_smoothing,
        "class_weights": weights,
        "loss": loss,
    }
    basic = {key: getattr(optimizer, key) for key in BASIC}
    return basic | optimizer.extras | {key: value for key, value in of_loss.items() if value}


def new_results(plan: Plan) -> Results:
    given = plan.settings.given()
    notices = dict.fromkeys([*plan.notices, *machine.noise_sources()])
    return Results(
        id=uuid.uuid4().hex,
        created=now(),
        command=command_line("run", given),
        flags=storable(given),
        object_flags=object_flags(given),
        complete=False,
        machine=machine_of(plan),
        workload=workload_facts(plan),
        contenders=[
            ContenderResult(
                name=contender.name,
                implementation=contender.implementation,
                status="unavailable" if contender.unavailable else "ok",
                reason=contender.unavailable and scrub(contender.unavailable),
                device=None,
                role=contender.role,
                replicas=contender.replicas.count,
                options=dict(contender.options),
            )
            for contender in plan.contenders
        ],
        device=plan.device.id,
        unused_gpu=plan.unused_gpu and scrub(plan.unused_gpu),
        epochs=plan.epochs,
        timed_steps=plan.timed_steps,
        resolution=plan.rule.resolution,
        baseline=plan.contenders[0].name if plan.against_first else None,
        schedule=plan.settings.schedule,
        may_stop_early=plan.rule.may_stop_early,
        looks=plan.rule.looks,
        unchecked=plan.settings.unchecked,
        skip_parity=plan.settings.skip_parity or plan.settings.quick,
        quick=plan.settings.quick,
        unpaired=_unpaired(plan),
        left_out=[*map(scrub, plan.left_out)],
        compared_as_logits=plan.compared_as_logits,
        script=_script_facts(plan),
        warnings=[scrub(text) for text in notices if not isinstance(text, Remark)],
        remarks=[scrub(text) for text in notices if isinstance(text, Remark)],
    )


def _script_facts(plan: Plan) -> ScriptFacts | None:
    model = plan.workload.model
    if not (model.script and model.script.is_whole):
        return None
    return ScriptFacts(
        implementation=model.script.implementation,
        epoch_steps=model.script.epoch_steps,
        problem=None if model.code else scrub(model.untranslated or "") or None,
    )


def _unpaired(plan: Plan) -> str | None:
    """Return why the user's two models could not be paired, if both take part in the run."""
    model = plan.workload.model
    apis = {implementation(c.implementation).api for c in plan.contenders if not c.unavailable}
    if model.unpaired and len(apis) > 1:
        return scrub(model.unpaired)
    return None


def _differences(earlier: Results, fresh: Results) -> list[str]:
    differences = earlier.workload.differences(fresh.workload)
    differences += earlier.machine.differences(fresh.machine)
    for key in ("device", "epochs", "unchecked", "skip_parity"):
        if getattr(earlier, key) != getattr(fresh, key):
            differences.append(f"{key} ({getattr(earlier, key)} against {getattr(fresh, key)})")
    names = [" ".join(shareable_name(c.name) for c in run.contenders) for run in (earlier, fresh)]
    if names[0] != names[1]:
        differences.append(f"contenders ({names[0]} against {names[1]})")
    else:
        for old, new in zip(earlier.contenders, fresh.contenders, strict=True):
            if old.active and not new.active:
                differences.append(f"{old.name}, which cannot run now: {new.reason}")
            # An option that is newer than the stored run was off in it.
            stored = dict.fromkeys(new.options, False) | old.options
            if changed := [key for key in stored if stored[key] != new.options.get(key)]:
                differences.append(f"{old.name}'s {', '.join(changed)}")
    return differences


def with_stored_choices(plan: Plan, earlier: Results) -> Plan:
    """Keep the steps that were timed, and each tuned contender's options."""
    choices = {shareable_name(c.name): c.choice for c in earlier.contenders}
    contenders = [
        with_choice(plan, contender, choice.options) if contender.tuned and choice else contender
        for contender in plan.contenders
        for choice in [choices.get(shareable_name(contender.name))]
    ]
    return replace(plan, contenders=tuple(contenders), timed_steps=earlier.timed_steps)


def resumed_results(earlier: Results | Study, fresh: Results) -> Results:
    """Return the stored results under the present flags. Refuse if they are of other work."""
    if not isinstance(earlier, Results):
        raise cannot_resume([f"command (it holds a {earlier.kind} study)"])
    if differences := _differences(earlier, fresh):
        raise cannot_resume(differences)
    # Stored names and notices have had their private parts removed, so the fresh ones are used.
    for old, new in zip(earlier.contenders, fresh.contenders, strict=True):
        old.name = new.name
    others = [text for text in earlier.warnings if text not in earlier.workload.data.notices]
    earlier.warnings = list(dict.fromkeys(fresh.workload.data.notices + others))
    fresh.workload.data.quotes = earlier.workload.data.quotes
    earlier.id = earlier.id or fresh.id
    earlier.may_stop_early |= fresh.may_stop_early
    earlier.looks = max(earlier.looks, fresh.looks)
    renewed = (
        *("command", "flags", "hidden_flags", "workload", "baseline"),
        *("complete", "resolution", "unpaired", "unused_gpu", "left_out", "compared_as_logits"),
    )
    return earlier.model_copy(update={key: getattr(fresh, key) for key in renewed})


def reason_to_store(results: Results, failure: WorkerFailed) -> str:
    """Return why a worker failed, and note what takes that text's place in a shared file."""
    quote, data = Quote(text=failure.reason, summary=failure.summary), results.workload.data
    if not data.public and quote.text != quote.summary and quote not in data.quotes:
        data.quotes.append(quote)
    return failure.reason


def reactivate_failed(results: Results, fresh: Results) -> list[ContenderResult]:
    """Give another try to the contenders that failed, or that this machine could not run."""
    reactivated = [
        old
        for old, new in zip(results.contenders, fresh.contenders, strict=True)
        if new.active and not old.active and old.status != "parity_failed"
    ]
    for result in reactivated:
        if result.status != "ok":
            result.reason = explain(result.parity)  # Under --unchecked, parity may have failed.
        result.status, result.gave_up = "ok", False
    return reactivated


def cannot_resume(differences: list[str]) -> BadInput:
    return BadInput(
        f"Cannot resume: the stored run differs in {'; '.join(differences)}. "
        "Leave out the flags that differ, or start anew with another --out."
    )
