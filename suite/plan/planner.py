"""Turns settings into a workload and contenders. Bad input is found here, before any trial."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from suite.contract import CodeModel, Dataset, Model, Optimizer, Workload
from suite.contract.code_model import Source
from suite.contract.registry import implementation
from suite.data.inputs import INPUT_WORDS
from suite.data.named import SAMPLE
from suite.data.prepare import prepare
from suite.data.synthetic import synthetic
from suite.errors import BadInput
from suite.models.files.reader import choose_optimizer, read_model_file
from suite.models.files.schema import OptimizerEntry
from suite.plan import environments
from suite.plan.contenders import Contender, numbered, parse_contenders
from suite.plan.devices import Choice, find_device, parse_device
from suite.plan.duration import synthetic_samples
from suite.plan.fitting import fit_options
from suite.plan.model_flags import check_references, for_data, references
from suite.plan.plan import (
    Plan,
    default_contenders,
    emulation,
    further_contenders,
    refuse_impossible_batches,
    refuse_too_many_parameters,
)
from suite.plan.replicas import check_nodes, refuse_too_many_replicas, replica_notices, replicated
from suite.plan.rounds import StoppingRule
from suite.plan.settings import Settings
from suite.plan.tasks import check_augmentation, described_model, parse_augment, task_notices
from suite.workers.jobs import Job
from suite.workers.listener import Listener
from suite.workers.model_jobs import InspectCode, Reread, Translate
from suite.workers.peer import WorkerFailed
from suite.workers.process import Answer, run_job

FULL_SIZE = 60_000
DEFAULT_MINUTES = 5.75
_SAMPLES_TO_EXAMINE = 32


def examination(
    code: Mapping[str, Source], data: Dataset, translate: bool, compare: bool
) -> InspectCode:
    sources = {api: for_data(source, api, data) for api, source in code.items()}
    return (Translate if translate else InspectCode)(sources, data, compare)


class Planner:
    """Remembers what is slow to find out, for the runs of one command."""

    def __init__(self, progress: Listener | None = None) -> None:
        self.progress = progress or Listener()
        self.devices: dict[str, Choice] = {}
        self.datasets: dict[object, Dataset] = {}
        self.inspected: dict[object, CodeModel | Reread] = {}
        #: The samples of synthetic data, by the model's digest and the batch size.
        self.sizes: dict[tuple[str, int], int] = {}

    def plan(self, settings: Settings, chosen: Sequence[Contender] = ()) -> Plan:
        """`chosen` holds a study's contenders, which take the place of those in the settings."""
        given = settings
        if chosen:
            settings = settings.but(contenders=tuple(contender.text for contender in chosen))
        contenders = [
            replace(c, python=c.given_python or environments.interpreter(c.implementation))
            for c in numbered(chosen)
            or parse_contenders(settings.contenders or default_contenders(settings))
        ]
        wanted, augmentation = parse_device(settings.device), parse_augment(settings.augment)
        check_nodes(settings)
        contenders = replicated(contenders, settings)
        check_references(settings, contenders)
        code = references(settings)
        if settings.model and not code:
            read_model_file(settings.model)
        unsized = synthetic(settings.data) is not None and not settings.samples
        settings = settings.but(samples=_SAMPLES_TO_EXAMINE) if unsized else settings
        # Problems with the data or a model file are quicker to find than the devices are.
        data = self.dataset(settings, "cpu")
        if not code:
            self.model(settings, data, contenders)
            check_augmentation(augmentation, data)
        if wanted not in self.devices:
            self.devices[wanted] = find_device(wanted, contenders)
        choice = self.devices[wanted]
        model, optimizer = self.model(
            settings, self.dataset(settings, choice.device.id), contenders
        )
        if isinstance(model, Reread):
            # With --inputs there is no other reading, so this happens once.
            plan = self.plan(given.but(inputs=model.inputs), chosen)
            notice = f"The model takes {INPUT_WORDS[model.inputs]}, so the data is read that way."
            return replace(plan, notices=(notice, *plan.notices))
        rule = StoppingRule(
            settings.resolution, 60 * (settings.max_minutes or DEFAULT_MINUTES), settings.rounds
        )
        if unsized:
            fitting = synthetic_samples(
                model, choice.device, settings, len(contenders), rule.budget_s
            )
            samples = self.sizes.setdefault((model.sha256, settings.batch_size), fitting)
            settings = settings.but(samples=samples)
        data = self.dataset(settings, choice.device.id)
        notices = list(data.notices)
        notices += model.notices if isinstance(model, CodeModel) else ()
        notices += task_notices(model, data, settings) + check_augmentation(augmentation, data)
        workload = Workload(
            data,
            model,
            optimizer,
            settings.batch_size,
            settings.precision,
            settings.seed,
            augmentation,
        )
        refuse_too_many_replicas(settings, data.samples, choice.device, choice.gpus)
        for replicas in dict.fromkeys(contender.replicas for contender in contenders):
            refuse_impossible_batches(replace(workload, replicas=replicas), choice.device)
        notices += replica_notices(workload, settings, choice.device, contenders)
        fitted = [fit_options(c, workload, choice.device, settings, notices) for c in contenders]
        notices += emulation(settings.precision, choice.device) + further_contenders(settings)
        plan = Plan(settings, workload, choice.device, tuple(fitted), tuple(notices), rule)
        return replace(plan, unused_gpu=choice.unused_gpu)

    def dataset(self, settings: Settings, device: str) -> Dataset:
        source, flags = settings.data, settings.data_flags()
        if source is None:
            # On an accelerator, the sample's own epochs are too short to time.
            samples = flags.samples or (None if device == "cpu" else FULL_SIZE)
            source, flags = SAMPLE, replace(flags, samples=samples, repeat=samples is not None)
        key = (source if isinstance(source, str) else id(source), flags)
        if key not in self.datasets:
            self.datasets[key] = prepare(source, flags).dataset
        return self.datasets[key]

    def model(
        self, settings: Settings, data: Dataset, contenders: Sequence[Contender]
    ) -> tuple[Model | Reread, Optimizer]:
        model: Model | Reread
        if code := references(settings):
            apis = {implementation(contender.implementation).api for contender in contenders}
            job = examination(
                code, data, translate=bool(apis - code.keys()), compare=not settings.skip_parity
            )
            fits = data.shape, data.classes, data.inputs, data.readings, data.task.name
            key = type(job), tuple(code.items()), settings.skip_parity, fits, data.vocabulary
            if key not in self.inspected:
                self.inspected[key] = self.examine(job, settings.timeout)
            model, entry = self.inspected[key], OptimizerEntry()
        else:
            model, entry = described_model(settings.model, data)
        if not isinstance(model, Reread):
            refuse_too_many_parameters(model)
        return model, choose_optimizer(entry, settings.optimizer, settings.learning_rate)

    def examine(self, job: Job[Answer], timeout: float | None) -> Answer:
        try:
            return run_job(job, None, timeout or 600, self.progress.stage)
        except WorkerFailed as failure:
            raise BadInput(f"Your model could not be examined: {failure.reason}.") from None
