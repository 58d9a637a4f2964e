"""Examines the user's one or two models, compares two, and describes the result as a `CodeModel`.

`examination.py` runs each model under the tracer of `tracing.py`. `comparison.py` then pairs their
layers with `pairing.py`. `direct_comparison.py` judges, and `locating.py` names a difference.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from suite.contract import CodeModel, Dataset
from suite.contract.code_model import Mismatch, ModelSource, WeightedCall
from suite.contract.network import Footprint
from suite.contract.options import API_NAMES
from suite.errors import BadInput, DataNotice
from suite.models.code.importing import own_text
from suite.models.code.signature import LABELS, ReturnsLoss, WantsInputs, match_inputs
from suite.models.inspect import comparison
from suite.models.inspect.direct_comparison import LayerWeights, agree_on, claimed_tensors
from suite.models.inspect.examination import ExaminedModel, examine
from suite.models.inspect.graph import CASTS, REARRANGING, Trace
from suite.models.inspect.host_work import find_host_work
from suite.models.inspect.other_shapes import other_shapes
from suite.models.inspect.own_scaling import wanted_normalize
from suite.models.inspect.pairing import Unpaired, both
from suite.models.inspect.port import Port
from suite.models.inspect.torch_port import TorchPort
from suite.models.inspect.weight_transfer import carry_back


def load_port(api: str, source: ModelSource, possible_inputs: Sequence[str] = ()) -> Port:
    """Builds the model, and refuses it if it needs an input that the data does not have."""
    port: Port
    if api == "torch":
        port = TorchPort(source)
    else:
        from suite.models.inspect.keras_port import KerasPort

        port = KerasPort(source)
    matched = match_inputs(port.arguments(), source.inputs, port.arguments(required=True)).values()
    if wanted := [name for name in port.arguments() if name in {*possible_inputs} - {*matched}]:
        raise WantsInputs(wanted)
    if len(required := port.arguments(required=True)) > 1 and {*required} - {*matched}:
        missing = [name for name in required if name not in matched]
        if not source.loss and {*missing} <= {*LABELS}:
            raise ReturnsLoss
        raise BadInput(
            f"{source} takes {len(required)} inputs ({', '.join(required)}), and the data has "
            f"nothing for {', '.join(missing)}. Add arrays such as {missing[-1]}_train, or a "
            "column of lists with that name."
        )
    return port


def inspect_models(
    sources: Mapping[str, ModelSource],
    data: Dataset,
    compare: bool = True,
    report: Callable[[str], None] = lambda stage: None,
    claimed: LayerWeights | None = None,
    any_size: bool = False,
) -> CodeModel:
    """Of two ports, a difference is blamed on the generated one, or else on the Keras one.

    `claimed` says where the weights of a generated Keras port come from. With `any_size`, the two
    are also compared on samples of another shape, which the generated one's `Code` then notes.
    """
    generated = next((api for api, source in sources.items() if source.text), None)
    torch.manual_seed(0)
    values = max(math.prod(data.shape), math.prod(data.task.output_shape))
    if data.inputs == "tokens":
        values = max(values, 2000 * math.prod(data.shape))  # Each id becomes a long vector.
    samples = min(data.samples, max(2, min(16, 600_000 // values)))
    batch = data.subsampled(samples).read_batch(np.arange(samples))
    models: dict[str, ExaminedModel] = {}
    for api, source in sources.items():
        report(f"examining the {API_NAMES[api]} model")
        models[api] = examine(load_port(api, source, data.possible_inputs), data, batch)
        if claimed and api == "keras":
            models[api].port.update_code(tensors=claimed_tensors(models[api].port, claimed))
            models[api].origins.clear()
    ports = {api: model.port for api, model in models.items()}
    if len({port.task for port in ports.values()}) > 1:
        counts = both(*(models[api].trace.output.shape[-1] for api in ("torch", "keras")))
        raise BadInput(f"The models' outputs number {counts}. Give both the same last layer.")
    given = [model for api, model in models.items() if api != generated]
    origins = {name: origin for each in models.values() for name, origin in each.origins.items()}
    notices = [text for model in given for text in model.notices]
    unpaired = None
    if len(models) == 2:
        blamed = ports[generated or "keras"]
        trusted = ports["keras" if generated == "torch" else "torch"]
        if trusted.code.mismatch:
            blamed.update_code(mismatch=trusted.code.mismatch)
        elif not blamed.code.mismatch:
            # Without `compare`, this still finds which weights are each other's.
            report("comparing the two models layer by layer")
            outcome = comparison.compare(models, origins, batch, bool(claimed))
            notices += _design_notices(models["torch"].trace)
            if compare and isinstance(outcome.finding, Mismatch):
                blamed.update_code(mismatch=outcome.finding)
            elif compare and isinstance(outcome.finding, Unpaired):
                unpaired = outcome.finding.why
            if not ports["torch"].code.mismatch:
                ports["keras"].update_code(tensors=outcome.tensors, agreements=outcome.agreements)
                if generated == "torch":
                    carry_back(outcome.tensors, origins)
            if any_size and not outcome.finding:
                others = other_shapes(trusted, batch.take(slice(2)))[1:]
                agree = any(agree_on((trusted, blamed), origins, each) for each in others)
                blamed.update_code(any_size=agree)
            blamed.update_code(layer_with_fixed_dtype=ports["keras"].layer_with_fixed_dtype())
    used = {
        piece.origin for port in ports.values() for t in port.code.tensors for piece in t.pieces
    }
    for model in given:
        model.port.update_code(normalize=wanted_normalize(model, data))
        if model.counter and "keras" in ports:
            _note_counter(model, ports[generated] if generated and compare else None)
        arguments = model.port.arguments(), data.argument_names, model.port.arguments(True)
        matched = match_inputs(*arguments)
        if ignored := [n for n in data.input_names[1:] if n not in (*matched, "labels")]:
            text = f"The {model.trace.framework} model takes no {' or '.join(ignored)}."
            notices.append(DataNotice(text))
    for port in ports.values():
        port.update_code(host_work=find_host_work(port, batch.take(slice(2))))
    for model in models.values():
        model.port.update_code(weighted_calls=tuple(_weighted_calls(model, samples)))
    main = models.get("torch") or models["keras"]
    if isinstance(main.port, TorchPort):
        main.port.update_code(takes_channels_last=main.port.takes_channels_last(batch))
    return CodeModel(
        name=" and ".join(model.port.code.source.name for model in given),
        sha256=_digest(given),
        input_shape=data.shape,
        outputs=main.trace.output.shape[-1],
        parameters=_count_parameters(main),
        flops_per_sample=main.trace.flops // samples,
        footprints=_footprints(main.trace, samples),
        code={api: port.code for api, port in ports.items()},
        origins={name: origin for name, origin in origins.items() if name in used},
        unpaired=unpaired,
        notices=tuple(notices),
        generated=generated,
        fingerprint=_fingerprint(given),
        forward_flops=main.trace.forward_flops // samples,
    )


def _note_counter(model: ExaminedModel, generated: Port | None) -> None:
    """Such a model may do other work later. A port or a traced graph repeats its first step."""
    if generated:
        text = (
            f"the {model.trace.framework} model changes {model.counter} in Python at every step, "
            "which a generated port cannot follow. Take that out of the model"
        )
        generated.update_code(mismatch=Mismatch("python_state", str(model.counter), text))
    part = f"whatever later values of {model.counter} would change in a port or a traced graph"
    model.port.update_code(left_out=(*model.port.code.left_out, part))


def _design_notices(trace: Trace) -> list[str]:
    """Tells the user where torch's layers differ from Keras' by the frameworks' design."""
    groups = trace.groups.values()
    notices = [f"{a} differs a little from its port: {a.caveat}." for a in groups if a.caveat]
    if doubled := [a for a in groups if a.extra_biases]:
        count = sum(group.weights["bias"].size for group in doubled)
        notices.append(
            f"{doubled[0]} in torch has two biases for each gate where Keras has one, which "
            f"makes {count:,} more parameters in all. Both get the gradient of Keras' one, so "
            "their sum moves twice as fast. The arithmetic is the same."
        )
    return notices


def _weighted_calls(model: ExaminedModel, samples: int) -> Iterator[WeightedCall]:
    """The gradient of the weights, and that of the input, each cost as much as the forward pass."""
    origins = {tensor.name: tensor.pieces[0].origin for tensor in model.port.code.tensors}
    follows_trained = False
    for label, group, flops in model.trace.calls:
        origin, forward = origins.get(group.tensor_names[0], label.name), flops // samples
        passes = 1 + group.trainable + follows_trained
        yield WeightedCall(
            label.place, origin.rpartition(".")[0] or origin, forward, passes * forward
        )
        follows_trained |= group.trainable


def _count_parameters(model: ExaminedModel) -> int:
    count = sum(tensor.numel() for tensor in model.port.parameters().values())
    if model.port.api == "keras":  # torch does not count running statistics as parameters.
        running = [each for each in model.origins.values() if each.role in ("mean", "variance")]
        count -= sum(math.prod(origin.shape) for origin in running)
    return count


def _digest(models: Iterable[ExaminedModel]) -> str:
    """Hashes only what a framework's upgrade leaves alone, so that runs compare across one."""
    digest = hashlib.sha256()
    for model in models:
        source = model.port.code.source
        if source.path:
            digest.update(Path(source.path).read_bytes() + source.function.encode())
        else:
            digest.update(repr([label.type for label, _ in model.port.layers()]).encode())
            digest.update(str(model.trace.forward_flops // len(model.trace.output)).encode())
        digest.update(repr([tensor.shape for tensor in model.port.code.tensors]).encode())
    return digest.hexdigest()


def _fingerprint(models: Iterable[ExaminedModel]) -> str:
    """Hashes what ran, to notice an edit in an imported file, a settings file or a notebook."""
    facts: list[object] = []
    for model in models:
        facts += [(step.op, step.arguments, step.inputs) for step in model.trace.steps]
        facts += [(g.settings, g.geometry, g.trainable) for g in model.trace.groups.values()]
        facts.append(model.port.code.randomness.draws)
    without_addresses = re.sub(r"0x[0-9a-f]+", "", repr(facts))
    return hashlib.sha256(without_addresses.encode() + own_text()).hexdigest()


def _footprints(trace: Trace, samples: int) -> tuple[Footprint, ...]:
    footprints = []
    for number, step in enumerate(trace.steps):
        groups = [group for group in trace.groups.values() if group.step == number]
        if groups or step.op not in REARRANGING | CASTS:
            parameters = sum(weight.size for group in groups for weight in group.weights.values())
            values = step.size // samples
            # BatchNorm needs two samples if each gives it only one value for each channel.
            needs_two = any(g.settings.get("mode") and g.main.size == values for g in groups)
            footprints.append(Footprint(str(step.label), parameters, values, needs_two))
    return tuple(footprints)
