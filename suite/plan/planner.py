"""Turns settings into a Plan. Bad input is found here, before any trial."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from suite.contract import CodeModel, Dataset, Model, Optimizer, Workload
from suite.contract.augmentation import Augmentation
from suite.contract.options import API_NAMES
from suite.contract.registry import implementation
from suite.data.built_in import SAMPLE, synthetic
from suite.data.inputs import INPUT_WORDS
from suite.data.prepare import prepare
from suite.errors import BadInput
from suite.models.files.reader import read_model_file
from suite.plan import as_written, environments, inference, loader_data, scripts, validation
from suite.plan.compiled import compiled_recipe, has_soft_targets
from suite.plan.contenders import (
    Contender,
    as_written_and_best,
    default_contenders,
    extras_notices,
    numbered,
    parse_contender,
)
from suite.plan.devices import DeviceChoice, find_device, parse_device
from suite.plan.duration import synthetic_samples
from suite.plan.model_flags import check_sources, code_sources, examination_job, network_from_file
from suite.plan.own_loop import unseen_model, with_own_fit
from suite.plan.own_loss import for_models_loss, with_own_loss
from suite.plan.own_optimizer import declared_optimizer
from suite.plan.plan import Plan
from suite.plan.recipe import recipe_notices, with_recipe
from suite.plan.replicas import check_nodes, check_replica_count, replica_notices, replicated
from suite.plan.resolve_options import resolve_options
from suite.plan.rounds import StoppingRule
from suite.plan.settings import Settings, parse_augment
from suite.plan.weight_files import with_stored_weights
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import Job
from suite.workers.listener import Listener
from suite.workers.model_jobs import OtherInputKind
from suite.workers.process import Answer, run_job
from suite.workers.script_examination import Watched
from suite.workers.script_jobs import Examined

DEFAULT_MINUTES, TWO_ANSWERS_MINUTES, _SCRIPT_MINUTES = 5.75, 6.75, 6.0
#: This leaves room in a minute for planning, the report, and a last round that turns out slow.
_QUICK_S = 45
#: Synthetic data has this size while only its shape matters.
SAMPLES_TO_EXAMINE = 32
#: The bundled sample is repeated to this size on a GPU, where its epochs are too short to time.
_SAMPLES_ON_GPU = 60_000
_OF_LOSS, _NOT_SHOWN = {"label_smoothing", "class_weights"}, {"shares", "own_class"}


class Planner:
    """Makes the plans of one command, and caches the datasets, models and devices they share."""

    def __init__(self, listener: Listener | None = None) -> None:
        self.listener = listener or Listener()
        #: Why no task fits the data, in case the model turns out to have no loss either.
        self.no_task = ""
        self.watched: Watched | None = None
        self.devices: dict[str, DeviceChoice] = {}
        self.datasets: dict[object, Dataset] = {}
        self.examined: dict[object, CodeModel | OtherInputKind] = {}
        #: The number of synthetic samples, by the model's digest and the batch size.
        self.synthetic_sizes: dict[tuple[str, int], int] = {}

    def plan(
        self, settings: Settings, chosen: Sequence[Contender] = (), two_answers: bool = False
    ) -> Plan:
        """Plan one run. A study's `chosen` contenders take the place of those in the settings.

        With `two_answers`, the default contenders are timed both as written and at their best.
        """
        if settings.script:
            return self._for_script(settings, chosen)
        if chosen:
            settings = settings.replace(contenders=tuple(contender.text for contender in chosen))
        original = settings
        texts = settings.contenders or default_contenders(settings)
        both = as_written_and_best(settings) if two_answers else []
        contenders = _with_interpreters(chosen or both or map(parse_contender, texts))
        wanted_device = parse_device(settings.device)
        augmentation = parse_augment(settings.augment)
        if predicts := settings.mode == "inference":
            inference.check_flags(settings)
        check_nodes(settings)
        contenders = replicated(contenders, settings)
        check_sources(settings, contenders)

        # Problems with a model file or the data are quicker to find than the devices are.
        from_file = not code_sources(settings)
        if from_file and settings.model:
            read_model_file(settings.model)
        needs_size = synthetic(settings.data) is not None and not settings.samples
        if needs_size:
            settings = settings.replace(samples=SAMPLES_TO_EXAMINE)
        data = self.dataset(settings, "cpu")
        if not (data.target_names or from_file or settings.loss == "model" or predicts):
            if settings.loss or settings.own_losses():
                raise BadInput(f"{data.name} has no targets for that loss. Leave the loss out.")
            self.no_task = data.no_task
            return self.plan(original.replace(loss="model"), chosen, two_answers)
        if from_file and not data.target_names:
            raise BadInput(f"{data.name} needs a model with a loss of its own. Give one from code.")
        if from_file and not settings.model and data.inputs == "tokens":
            return self.plan(original.replace(model="transformer"), chosen, two_answers)
        if from_file:
            self._model(settings, data, contenders)
            validation.check_augmentation(augmentation, data)

        choice = self._device(wanted_device, contenders)
        device = choice.device
        model, own_recipe = self._model(settings, self.dataset(settings, device.id), contenders)
        if "task" in own_recipe:
            plan = self.plan(original.replace(**own_recipe), chosen, two_answers)
            notice = "The model is compiled with binary cross-entropy, so the task is multilabel."
            return replace(plan, notices=(notice, *plan.notices))
        if "loss" in own_recipe:
            try:
                return self.plan(original.replace(loss="model"), chosen, two_answers)
            except BadInput as error:
                raise BadInput(
                    f"The Keras model is compiled with another loss than that for "
                    f"{data.task.name}, which --loss task would take. With its own, {error}"
                ) from None
        if isinstance(model, OtherInputKind) and model.own_loop:
            if predicts or settings.loss == "task":
                raise BadInput(model.refusal)
            settings = settings.replace(loss="model")
            data = self.dataset(settings, device.id)
            model, precision = with_own_fit(model, settings, data, self.examine)
            settings = settings.replace(precision=precision)
        if isinstance(model, OtherInputKind):
            # Once a flag is set, the data has no other reading for it, so this recursion ends.
            plan = self.plan(
                original.replace(**model.flags(original.extra_inputs)), chosen, two_answers
            )
            if not model.inputs:
                return plan
            notice = f"The model takes {INPUT_WORDS[model.inputs]}, so the data is read that way."
            return replace(plan, notices=(notice, *plan.notices))

        implied = list[str]()
        if not self.watched:  # A script's batches and precision have been seen.
            settings, implied = as_written.with_models_flags(settings, model, data)
        rule = _stopping_rule(settings, TWO_ANSWERS_MINUTES if both else DEFAULT_MINUTES)
        if needs_size:
            samples = synthetic_samples(model, device, settings, len(contenders), rule.budget_s)
            samples = self.synthetic_sizes.setdefault((model.sha256, settings.batch_size), samples)
            settings = settings.replace(samples=samples)
        data, notices = loader_data.fitted(self.dataset(settings, device.id), model, settings)
        workload = Workload(
            data,
            model,
            Optimizer(),
            data.loader.batch_size if data.loader else settings.batch_size,
            settings.precision,
            settings.seed,
            augmentation,
        )
        declared = None if predicts else declared_optimizer(model, settings, self.examine)
        if predicts:
            workload, notices = inference.for_inference(workload, settings), []
        elif declared and declared.recipes:
            of_loss = {key: own_recipe[key] for key in own_recipe.keys() & _OF_LOSS}
            recipes = [of_loss | recipe for recipe in declared.recipes]
            workload = with_recipe(workload, recipes, declared.api, settings)
        else:
            api = "keras" if model.code and "optimizer" in own_recipe else None
            workload = with_recipe(workload, [own_recipe], api, settings)
        apis = {implementation(contender.implementation).api for contender in contenders}
        workload = with_own_loss(workload, settings, apis, self.examine)
        notices += implied + _check_workload(workload, settings, choice, contenders)
        if own_recipe and model.code and not self.watched:
            taken = ", ".join(
                f"{key}={value}" for key, value in own_recipe.items() if key not in _NOT_SHOWN
            )
            notices.append(f"Unless a flag says otherwise, the compiled Keras model gives {taken}.")
        fitted = tuple(resolve_options(c, workload, device, settings, notices) for c in contenders)
        notices += validation.check_precision(settings.precision, device) + extras_notices(settings)
        left_out = tuple(as_written.left_out(model, fitted, settings.precision))
        left_out += declared.left_out if declared else ()
        return Plan(
            settings, workload, device, fitted, tuple(notices), rule, choice.unused_gpu, left_out
        )

    def _device(self, wanted: str, contenders: Sequence[Contender]) -> DeviceChoice:
        if wanted not in self.devices:
            self.devices[wanted] = find_device(wanted, contenders)
        return self.devices[wanted]

    def watch(self, settings: Settings) -> Watched:
        """Run the script until its step is known. A command has only one."""
        run = partial(self.examine, timeout_s=settings.timeout, subject="script")
        self.watched = self.watched or scripts.watch(settings, run)
        return self.watched

    def _for_script(self, settings: Settings, chosen: Sequence[Contender]) -> Plan:
        """If its step cannot be given to the contenders, the script alone is timed."""
        named = chosen or [*map(parse_contender, settings.contenders)]
        watched = self.watch(settings)
        chosen, lifted = (
            named or scripts.default_contenders(watched, settings.quick),
            watched.lifted,
        )
        inner, size = scripts.lifted_settings(settings, watched), lifted.batch_size
        stored = (samples for (_, own), samples in self.synthetic_sizes.items() if own == size)
        samples = settings.samples or next(stored, 0) or scripts.samples_to_time(watched)
        data, why = scripts.recorded_data(watched, samples), lifted.why_not
        rule = _stopping_rule(settings, _SCRIPT_MINUTES)
        if lifted.source and not all(contender.runs_script for contender in chosen):
            try:
                plan = self.plan(inner.replace(data=data), chosen)
                left_out = (*plan.left_out, *dict.fromkeys(lifted.left_out))
                return replace(plan, settings=settings, left_out=left_out, rule=rule)
            except BadInput as error:
                why = str(error).rstrip(".")
        why = why and f"the script's step cannot be lifted, because {why}"
        contenders = _with_interpreters(c for c in chosen if c.runs_script or named)
        choice = self._device(parse_device(watched.device), contenders)
        model = unseen_model(Examined(watched.script, lifted.parameters, ""), data, why)
        workload = Workload(data, model, Optimizer(), size, lifted.precision, 0, Augmentation())
        fitted = tuple(
            resolve_options(c, workload, choice.device, settings, []) for c in contenders
        )
        return Plan(settings, workload, choice.device, fitted, (), rule, choice.unused_gpu)

    def dataset(self, settings: Settings, device: str) -> Dataset:
        return for_models_loss(self._prepared(settings, device), settings)

    def _prepared(self, settings: Settings, device: str) -> Dataset:
        source, flags = settings.data, settings.data_flags()
        if isinstance(source, Dataset):
            return source
        if loader_data.is_loader(settings):
            name = source if isinstance(source, str) else id(source)
            reading = replace(flags, extra_inputs=None), settings.loss == "model"
            asked = name, settings.batch_size, settings.steps, reading
            if asked not in self.datasets:
                record = partial(self.examine, subject="loader")
                self.datasets[asked] = loader_data.recorded(settings, record)
            return loader_data.with_inputs(self.datasets[asked], settings)
        if source is None:
            samples = flags.samples or (None if device == "cpu" else _SAMPLES_ON_GPU)
            source, flags = SAMPLE, replace(flags, samples=samples, repeat=samples is not None)
        key = (source if isinstance(source, str) else id(source), flags)
        if key not in self.datasets:
            try:
                self.datasets[key] = prepare(source, flags).dataset
            except BadInput as refusal:
                self.datasets[key] = loader_data.without_task(settings, refusal)
        return self.datasets[key]

    def examine(
        self, job: Job[Answer], timeout_s: float | None = None, subject: str = "model"
    ) -> Answer:
        """Run a job on the user's code in a worker, whose failure counts as bad input."""
        try:
            return run_job(job, None, timeout_s or 600, self.listener.stage)
        except WorkerFailed as failure:
            raise BadInput(f"Your {subject} could not be examined: {failure.reason}.") from None

    def _completed(self, model: CodeModel) -> CodeModel:
        if watched := self.watched:
            return replace(model, script=watched.script, declared=watched.lifted.declared)
        if not model.untranslated:
            return model
        (other,) = API_NAMES.keys() - model.code.keys()
        remedy = f"Write the {API_NAMES[other]} port yourself, and give it as --{other}-model"
        return replace(model, untranslated=f"{model.untranslated}. {remedy}")

    def _model(
        self, settings: Settings, data: Dataset, contenders: Sequence[Contender]
    ) -> tuple[Model | OtherInputKind, dict[str, Any]]:
        """Return the model and its own recipe, or the other kind of input that it takes."""
        model: Model | OtherInputKind
        if sources := code_sources(settings):
            apis = {implementation(contender.implementation).api for contender in contenders}
            translate, compare = bool(apis - sources.keys()), not settings.skip_parity
            facts = data.shape, data.classes, data.inputs, data.readings, data.task.name
            key = (
                tuple(sources.items()),
                translate,
                compare,
                facts,
                data.vocabulary,
                data.possible_inputs,
                data.input_names,
                data.structure,
            )
            if key not in self.examined:
                steps = math.ceil(data.samples / settings.batch_size)
                steps = data.loader.steps if data.loader else steps
                job = examination_job(
                    sources, replace(data, no_task=self.no_task), translate, compare, steps
                )
                found = self.examine(job, settings.timeout)
                if isinstance(found, CodeModel):
                    found = with_stored_weights(found)
                    found = self._completed(found)
                self.examined[key] = found
            model, recipe = self.examined[key], {}
            if isinstance(model, CodeModel) and settings.mode == "training":
                if has_soft_targets(model, data, settings):
                    return model, {"task": "multilabel"}
                recipe = compiled_recipe(model, data.task.for_outputs(model.outputs), settings)
        else:
            model, entry = network_from_file(settings.model, data)
            recipe = {"optimizer": entry.name, **entry.recipe()}
        if not isinstance(model, OtherInputKind):
            validation.check_parameters_fit_memory(model)
        return model, recipe


def _stopping_rule(settings: Settings, minutes: float) -> StoppingRule:
    rule = StoppingRule(settings.resolution, 60 * minutes, settings.rounds)
    if settings.quick:
        rule = replace(rule, budget_s=_QUICK_S, min_rounds=1)
    return replace(rule, budget_s=60 * settings.max_minutes) if settings.max_minutes else rule


def _with_interpreters(contenders: Iterable[Contender]) -> list[Contender]:
    return [
        replace(c, python=c.given_python or environments.interpreter(c.implementation))
        for c in numbered(contenders)
    ]


def _check_workload(
    workload: Workload, settings: Settings, choice: DeviceChoice, contenders: Sequence[Contender]
) -> list[str]:
    """Refuse a workload that cannot run. Return the notices about one that can."""
    data, model = workload.data, workload.model
    notices = [*data.notices, *model.notices]
    notices += recipe_notices(workload.optimizer)
    notices += validation.check_task(model, data, settings)
    notices += validation.check_augmentation(workload.augmentation, data)
    check_replica_count(settings, data.samples, choice.device, choice.gpus)
    for replicas in dict.fromkeys(contender.replicas for contender in contenders):
        validation.check_batches(replace(workload, replicas=replicas), choice.device)
    return notices + replica_notices(workload, settings, choice.device, contenders)
