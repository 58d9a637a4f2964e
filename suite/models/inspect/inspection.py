"""Describes the user's one or two models as one `CodeModel`."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch

from suite.contract import CodeModel, Dataset
from suite.contract.code_model import Mismatch, Source
from suite.contract.network import Footprint
from suite.contract.options import API_NAMES
from suite.errors import BadInput
from suite.models.code.loading import imported_text
from suite.models.inspect.comparison import Comparison
from suite.models.inspect.examination import Examined, examine
from suite.models.inspect.graph import CASTS, REARRANGING, Trace, Unpaired, both
from suite.models.inspect.port import Port
from suite.models.inspect.torch_port import TorchPort


def open_port(api: str, source: Source) -> Port:
    port: Port
    if api == "torch":
        port = TorchPort(source)
    else:
        from suite.models.inspect.keras_port import KerasPort

        port = KerasPort(source)
    if len(inputs := port.inputs()) > 1:
        raise BadInput(
            f"{source} takes {len(inputs)} inputs ({', '.join(inputs)}), and epochbench gives it "
            "one. Wrap it in a model that makes them from one tensor."
        )
    return port


def inspect_models(
    sources: Mapping[str, Source],
    data: Dataset,
    compare: bool = True,
    report: Callable[[str], None] = lambda stage: None,
) -> CodeModel:
    """With two ports, torch's is the model, and the Keras one is held against it.

    If one of them was generated, any difference is that one's fault.
    """
    generated = next((api for api, source in sources.items() if source.text), None)
    torch.manual_seed(0)
    samples = min(data.samples, max(2, min(16, 600_000 // math.prod(data.shape))))
    batch = data.thinned(samples).read_batch(np.arange(samples))
    x, y = batch.x, batch.y
    models: dict[str, Examined] = {}
    for api, source in sources.items():
        report(f"examining the {API_NAMES[api]} model")
        models[api] = examine(open_port(api, source), data, x, y)
    main = models.get("torch") or models["keras"]
    if len({each.port.task for each in models.values()}) > 1:
        counts = both(*(models[api].step.output.shape[-1] for api in ("torch", "keras")))
        raise BadInput(f"The models' outputs number {counts}. Give both the same last layer.")
    origins = {name: origin for each in models.values() for name, origin in each.origins.items()}
    notices = [text for api, each in models.items() if api != generated for text in each.notices]
    unpaired = None
    if len(models) == 2 and compare and not any(m.port.code.mismatch for m in models.values()):
        report("comparing the two models layer by layer")
        comparison, port = Comparison(main, models["keras"], origins, (x, y)), models["keras"].port
        outcome = comparison.outcome()
        mismatch = outcome.finding if isinstance(outcome.finding, Mismatch) else None
        unpaired = outcome.finding.why if isinstance(outcome.finding, Unpaired) else None
        if not mismatch:
            notices += comparison.notices(outcome.pairing)
            port.amend(agreements=comparison.agreements(outcome))
        if mismatch and generated == "torch":
            main.port.amend(mismatch=mismatch)
        else:
            port.amend(tensors=outcome.tensors, mismatch=mismatch)
        models[generated or "keras"].port.amend(keeps_its_type=port.keeps_its_type())
    elif len(models) == 2:
        held, other = ("torch", "keras") if generated == "torch" else ("keras", "torch")
        if mismatch := models[other].port.code.mismatch:
            models[held].port.amend(mismatch=mismatch)
    for each in models.values():
        each.port.amend(host_work=each.port.host_work(x[:2]))
    if isinstance(main.port, TorchPort):
        main.port.amend(takes_channels_last=main.port.takes_channels_last(x))
    running = [origin for origin in main.origins.values() if origin.role in ("mean", "variance")]
    counted = main.port.parameters().values()
    parameters = sum(tensor.numel() for tensor in counted)
    if main.port.api == "keras":
        parameters -= sum(math.prod(origin.shape) for origin in running)
    given = {api: each for api, each in models.items() if api != generated}
    return CodeModel(
        name=" and ".join(each.port.code.source.name for each in given.values()),
        sha256=_digest(given),
        input_shape=data.shape,
        sample_type=data.sample_type,
        outputs=main.step.output.shape[-1],
        parameters=parameters,
        flops_per_sample=main.step.flops // samples,
        footprints=_footprints(main.step, samples),
        code={api: each.port.code for api, each in models.items()},
        origins=origins,
        unpaired=unpaired,
        notices=tuple(notices),
        generated=generated,
        fingerprint=_fingerprint(given),
    )


def _digest(models: Mapping[str, Examined]) -> str:
    """Of nothing that a framework's upgrade changes, so that runs can be compared across one."""
    digest = hashlib.sha256()
    for each in models.values():
        source = each.port.code.source
        if source.path:
            digest.update(Path(source.path).read_bytes() + source.function.encode())
        else:
            digest.update(repr([label.type for label in each.port.labels()]).encode())
            digest.update(str(each.step.forward_flops // len(each.step.output)).encode())
        digest.update(repr([tensor.shape for tensor in each.port.code.tensors]).encode())
    return digest.hexdigest()


def _fingerprint(models: Mapping[str, Examined]) -> str:
    """Changes with an edit in an imported file, a settings file or a notebook's cell."""
    facts: list[object] = []
    for each in models.values():
        facts += [(step.op, step.arguments, step.inputs) for step in each.step.steps]
        facts += [(u.settings, u.geometry, u.trainable) for u in each.step.units.values()]
        facts.append(each.port.code.randomness.draws)
    without_addresses = re.sub(r"0x[0-9a-f]+", "", repr(facts))
    return hashlib.sha256(without_addresses.encode() + imported_text()).hexdigest()


def _footprints(trace: Trace, samples: int) -> tuple[Footprint, ...]:
    found = []
    for number, step in enumerate(trace.steps):
        units = [unit for unit in trace.units.values() if unit.step == number]
        if units or step.op not in REARRANGING | CASTS:
            parameters = sum(part.size for unit in units for part in unit.parts.values())
            values = step.size // samples
            single = any(u.settings.get("mode") and u.main.size == values for u in units)
            found.append(Footprint(str(step.label), parameters, values, single))
    return tuple(found)
