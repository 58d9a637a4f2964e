"""Compares what a contender computed with the float64 reference."""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from suite.contract import (
    COMPUTE_TYPES,
    Network,
    Options,
    Readback,
    Weights,
    Workload,
    digest_weights,
)
from suite.contract.code_model import GRADIENT
from suite.contract.network import Randomness
from suite.parity.jobs import Prediction, RandomnessProbe, TrainingResult
from suite.parity.reference.slopes import SLOPE_TOLERANCE, Slopes
from suite.parity.reference.training import Reference, brief_batches, brief_workload, norm
from suite.results.schema import Check

# Each tolerance lies between the largest error of a correct implementation and the smallest error
# of a planted fault. These are the worst errors of correct runs of small models, on a CPU and on
# an H200. TF32 has float16's mantissa, and so gets its tolerances.
#
#                         float32  float16  bfloat16
#   batches               1.2e-7
#   logits                6.5e-7   6.9e-4   5.2e-3
#   loss                  3.0e-6   4.5e-5   4.4e-4
#   running_statistics    3.2e-4   1.8e-3   8.0e-3
#   update_norm           2.3e-4   9.0e-4   1.5e-3
#   update_vector         0.023    0.093    0.21
#   tensor_update_norm    0.037    0.065    0.17
#   tensor_update_vector  0.16
#
# Depth magnifies rounding. ResNet-50's update_vector is 0.69 in float32, or 0.05 with far smaller
# steps, and 1.3 in bfloat16.
LOGITS = {"float32": 1e-4, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 2e-2}
LOSS = {"float32": 0.02, "tf32": 0.2, "float16": 0.2, "bfloat16": 0.2}
RUNNING = {"float32": 2e-3, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 3e-2}
UPDATE_VECTOR = {"float32": 0.05, "tf32": 0.5, "float16": 0.5, "bfloat16": 0.5}
UPDATE_NORM = 0.015
TENSOR_NORM = 0.5
TENSOR_VECTOR = 1.0
BATCHES = 1e-4
SETTING = 1e-6
REPLICAS = 0.01
ARITHMETIC = 0.01
#: A loader that shuffles by a generator of its own pads each epoch a little differently.
TOKENS = 0.1
#: Stands for an error that is not a number, which JSON cannot hold.
_NOT_FINITE = 1e9

UPDATES = ("tensor_update_norm", "update_norm", "update_vector", "tensor_update_vector")

_CAUSES = {
    "step_arithmetic": "work in the loss or the step that one side lacks, or a skipped layer",
    GRADIENT: "a wrong backward pass in its framework, which finite differences contradict",
    "updates": "an update that is missing from the step",
    "trained_weights": "an optimizer that holds another update's weights, or lacks its own",
    "group_settings": "another learning rate or weight decay for that group of weights",
    "batches": "another order, other scaling, other augmentation or a dropped batch",
    "logits": "other layers, padding or flatten order, or a layer that is in training mode",
    "replica_weights": "gradients or BatchNorm statistics that are not exchanged",
    "replicas": "a model that is not spread over its devices",
    "loss": "another loss function, a dropped term, or a sum in place of a mean",
    "script_loss": "code that computes something else here, or randomness that no seed fixes",
    "options": "this version of the framework ignores that option, or cannot apply it here",
    "randomness": "the training loop runs the model in inference mode",
    "random_draws": "a random layer that is off, or one too many",
    "running_statistics": "BatchNorm's momentum, which Keras gives as 1 minus torch's",
    "samples": "a loader that gives another number of samples in each epoch",
    "tokens": "a loader whose batches have other lengths in each epoch",
    "decayed_weights": "weight decay on a bias or a norm that is exempt, or the reverse",
    "update_norm": "another learning rate, schedule, clipping, optimizer or loss",
    "convention": "an optimizer that keeps its own framework's definition of this recipe",
    "update_vector": "another order or gradient",
    "tensor_update_vector": "another gradient",
}


def check_all(
    evidence: TrainingResult, reference: Reference, workload: Workload, api: str
) -> list[Check]:
    """Randomness comes early, because it names the cause when a loop runs in inference mode."""
    code = workload.code(api)
    agreements = code.agreements if code else ()
    if workload.loss and workload.loss.error is not None:
        agreements += (("port_loss", workload.loss.error, LOGITS["float32"]),)
    return [
        *(check_of(*agreement) for agreement in agreements),
        *_check_randomness(evidence.randomness, workload.model.randomness(api)),
        *_check_groups(evidence.readback, workload, api),
        *_check_each_update(evidence.weights, reference, workload, api),
        *check_training(evidence, reference, brief_workload(workload)),
        *_check_arithmetic(evidence, reference),
        *check_settings(evidence.readback, workload, api),
    ]


def check_prediction(
    evidence: Prediction, reference: Reference, workload: Workload, api: str
) -> list[Check]:
    code = workload.code(api)
    least = LOGITS["tf32"] if evidence.readback.approximates else 0.0
    return [
        *(check_of(*agreement) for agreement in (code.agreements if code else ())),
        _check_logits(evidence.logits, reference, workload, least),
        *check_settings(evidence.readback, workload, api),
    ]


def _check_logits(
    logits: np.ndarray, reference: Reference, workload: Workload, least: float = 0.0
) -> Check:
    centred = map(workload.task.centred, (logits, reference.logits))
    return check_of("logits", distance(*centred), max(least, LOGITS[workload.precision]))


def _check_randomness(probe: RandomnessProbe | None, expected: Randomness) -> Iterator[Check]:
    """Checks that the timed model has the randomness which the brief training goes without."""
    if probe is None:
        return
    if expected.shows:
        yield check_of("randomness", not probe.loss_varies, 0.0)
    if probe.drawn is not None and (draws := expected.in_batch(probe.samples)) is not None:
        yield check_of("random_draws", _relative_error(probe.drawn, draws), 0.0)


def _check_groups(readback: Readback, workload: Workload, api: str) -> Iterator[Check]:
    """Checks which updates train each weight, and with what learning rate and decay."""
    optimizer, code = workload.optimizer, workload.code(api)
    if not optimizer.others:
        return
    wanted = {(n, group.update): group for group in optimizer.groups for n in group.trained(code)}
    found = {(n, update): rest for n, own in readback.groups.items() for update, *rest in own}
    errors: dict[str, dict[str, float]] = {"trained_weights": {}, "group_settings": {"": 0.0}}
    for name, update in sorted(wanted.keys() | found.keys()):
        key, where = (name, update), f"{name} in update {update + 1}"
        errors["trained_weights"][where] = float((key in wanted) != (key in found))
        if (group := wanted.get(key)) and key in found:
            rate, decay = found[key]
            expected = group.rate(readback.steps // optimizer.accumulate)
            errors["group_settings"][where] = max(
                _relative(rate - expected, group.learning_rate),
                0 if group.own_class else _relative_error(decay, group.weight_decay),
            )
    yield from (_check_worst(check, own, SETTING) for check, own in errors.items())


def _check_each_update(
    weights: Weights, reference: Reference, workload: Workload, api: str
) -> Iterator[Check]:
    """Checks that each of several updates has moved its weights at all."""
    errors, code = {}, workload.code(api)
    for number, groups in enumerate(workload.optimizer.updates, 1):
        names = [name for group in groups for name in group.trained(code)]
        moved = {
            any(reference.change(name, own).any() for name in names)
            for own in (weights, reference.after)
        }
        errors[f"update {number}"] = float(len(moved) > 1)
    if len(errors) > 1:
        yield _check_worst("updates", errors, 0.0)


def _check_arithmetic(evidence: TrainingResult, reference: Reference) -> Iterator[Check]:
    """Compares whole steps, so it sees work that leaves the values as they are, or nearly so."""
    if evidence.flops is not None:
        counted = max(evidence.flops, reference.flops * evidence.flops_may_lack)
        yield check_of("step_arithmetic", _relative_error(counted, reference.flops), ARITHMETIC)


def with_gradient(checks: Sequence[Check], slopes: Slopes) -> list[Check]:
    """Puts a check by finite differences in the place of those against the reference's updates."""
    kept = [check for check in checks if check.check not in UPDATES]
    return [*kept, check_of(GRADIENT, slopes.error, SLOPE_TOLERANCE)]


def check_training(evidence: TrainingResult, reference: Reference, brief: Workload) -> list[Check]:
    """Checks the brief training. Causes come before effects, so the first failure says most."""
    checks = [
        _check_batches(evidence.batches, brief),
        _check_logits(evidence.logits, reference, brief),
    ]
    if brief.replicas:
        # Replicas that normalise their own rows keep their own running statistics.
        shared = [n in reference.moving or brief.replicas.sync_batch_norm for n in reference.before]
        first, *others = (np.array(checksums)[shared] for checksums in evidence.checksums)
        errors = {f"replica {n}": distance(own, first) for n, own in enumerate(others, 1)}
        checks.append(_check_worst("replica_weights", errors or {"": 1.0}, REPLICAS))
    if not math.isnan(evidence.loss):
        # Adam takes the same steps whatever the loss's scale, so the updates cannot show that.
        error = _relative_error(evidence.loss, reference.loss)
        checks.append(check_of("loss", error, LOSS[brief.precision]))
    return [*checks, *_check_updates(evidence.weights, reference, brief.precision)]


def _check_batches(digests: Sequence[tuple[np.ndarray, ...]], brief: Workload) -> Check:
    errors = {}
    for step, (seen, batch) in enumerate(zip_longest(digests, brief_batches(brief)), 1):
        complete = seen and batch and len(seen) == len(batch.arrays)
        error = max(map(_digest_error, seen, batch.arrays.values())) if complete else 1.0
        errors[f"step {step}"] = error
    return _check_worst("batches", errors, BATCHES)


def _digest_error(digests: np.ndarray, rows: np.ndarray) -> float:
    """Compares each row with its digest. A single label is its own digest, and must be equal."""
    if rows.ndim == 1 or len(digests) != len(rows):
        return float(not np.array_equal(digests, rows))
    weighted = (rows * digest_weights(rows.shape[1:]).astype(float)).reshape(len(rows), -1)
    error = _relative(np.abs(digests - weighted.sum(1)).max(), np.abs(weighted).sum(1).mean())
    return error if math.isfinite(error) else 1.0


def _check_updates(weights: Weights, reference: Reference, precision: str) -> Iterator[Check]:
    actual = {name: reference.change(name, weights) for name in reference.before}
    expected = {name: reference.change(name, reference.after) for name in reference.before}
    running = [name for name in expected if name not in reference.moving]
    trained = [name for name, moving in reference.moving.items() if moving.any()]

    errors = {}
    for name in trained:
        size, wanted = norm(actual[name]), norm(expected[name])
        # Where steps cancel, their rounding outweighs what is left. A frozen tensor still fails.
        scale = reference.travelled.get(name, wanted) if size else wanted
        errors[name] = _relative(size - wanted, scale)
    yield _check_worst("tensor_update_norm", errors or {"": 1.0}, TENSOR_NORM)
    if running:
        errors = {name: distance(actual[name], expected[name]) for name in running}
        yield _check_worst("running_statistics", errors, RUNNING[precision])
    whole_actual, whole_expected = (
        np.concatenate([update[name].ravel() for name in trained] or [np.empty(0)])
        for update in (actual, expected)
    )
    error = _relative_error(norm(whole_actual), norm(whole_expected))
    yield check_of("update_norm", error, UPDATE_NORM)
    yield check_of(
        "update_vector", distance(whole_actual, whole_expected), UPDATE_VECTOR[precision]
    )
    if precision == "float32":
        errors = {name: distance(actual[name], expected[name]) for name in trained}
        yield _check_worst("tensor_update_vector", errors or {"": 0.0}, TENSOR_VECTOR)


def check_settings(
    readback: Readback, workload: Workload, api: str, epochs: int = 0, load_epochs: int = 0
) -> list[Check]:
    """Checks what the brief training cannot see, as it is read back from the timed model."""
    right_type = readback.compute_type == COMPUTE_TYPES[workload.precision]
    wanted = workload.optimizer
    rate = wanted.rate(readback.steps // wanted.accumulate)
    errors = {
        "learning_rate": _relative(readback.learning_rate - rate, wanted.learning_rate),
        "weight_decay": _relative_error(readback.weight_decay, wanted.weight_decay),
        "compute_type": not right_type or readback.tf32 != (workload.precision == "tf32"),
    }
    if wanted.convention and (wanted.disagreements or wanted.is_usual):
        errors["convention"] = (readback.convention or api) != wanted.convention
    if workload.replicas:
        errors["replicas"] = readback.replicas != workload.replicas.count
    if isinstance(workload.model, Network):
        rates = sorted(readback.dropout_rates), sorted(workload.model.dropout_rates)
        differences = (abs(a - b) for a, b in zip_longest(*rates, fillvalue=0))
        errors["dropout_rates"] = max(differences, default=0.0)
    checks = [check_of(name, error, SETTING) for name, error in errors.items()]
    if own := readback.optimizer:
        errors = {key: _relative_error(own[key], getattr(wanted, key)) for key in own}
        checks.append(_check_worst("optimizer", errors, SETTING))
    if readback.decayed:
        exempt = workload.exempt_from_decay(api)
        errors = {name: decays == (name in exempt) for name, decays in readback.decayed.items()}
        checks.append(_check_worst("decayed_weights", errors, 0.0))
    if steps := epochs * workload.steps_per_epoch:
        # With loss scaling, Keras does not count a step that it skipped for an overflow.
        tolerance = 0.05 if workload.precision == "float16" else 0.0
        checks.append(check_of("steps", _relative_error(readback.steps, steps), tolerance))
    if epochs and not load_epochs and (loader := workload.data.loader):
        samples, tokens = readback.trained_on or (0, 0)
        checks.append(
            check_of("samples", _relative_error(samples, epochs * workload.data.samples), 0)
        )
        if loader.tokens and workload.data.varies:
            error = _relative_error(tokens, epochs * loader.tokens)
            checks.append(check_of("tokens", error, TOKENS))
    if batches := load_epochs * workload.steps_per_epoch:
        checks.append(check_of("batches_loaded", _relative_error(readback.loaded, batches), 0.0))
    return checks


def options_not_in_effect(readback: Readback, options: Options) -> list[str]:
    """Lists the options that were read back with another value. "auto" and 0 allow any."""
    return [
        name
        for name, value in options.items()
        if str(value) not in ("auto", "0") and readback.options.get(name, value) != value
    ]


def check_options(readback: Readback, named: Options) -> list[Check]:
    """A contender must not be ranked under the name of an option that did not act."""
    ignored = ", ".join(options_not_in_effect(readback, named))
    return [check_of("options", bool(ignored), 0.0, ignored or None)] if named else []


def explain(checks: Sequence[Check]) -> str | None:
    """Describes the first failure and its likely cause, or returns None if all checks passed."""
    failed = [check for check in checks if not check.passed]
    if not failed:
        return None
    first, *others = failed
    text = f"{first.check} is off by {first.error:.2g} (tolerance {first.tolerance:g})"
    if first.where:
        text += f", first at {first.where}"
    if cause := _likely_cause(first):
        text += f". Likely cause: {cause}"
    if others:
        text += f". Also off: {', '.join(check.check for check in others)}"
    return text


def shows_frozen_layer(check: Check) -> bool:
    return check.check == "tensor_update_norm" and check.error == 1


def _likely_cause(failed: Check) -> str | None:
    if shows_frozen_layer(failed):
        return "a frozen layer"
    statistic = any(word in (failed.where or "") for word in ("mean", "var"))
    if failed.check == "running_statistics" and not statistic:
        return "a change to a tensor that is not trained"
    return _CAUSES.get(failed.check)


def check_of(name: str, error: float, tolerance: float, where: str | None = None) -> Check:
    error = min(float(error), _NOT_FINITE) if math.isfinite(error) else _NOT_FINITE
    return Check(check=name, error=error, tolerance=tolerance, where=where)


def _check_worst(name: str, errors: dict[str, float], tolerance: float) -> Check:
    """Checks the largest of the errors by place, but names the first place that fails."""
    failing = (where for where, error in errors.items() if not error <= tolerance)
    where = next(failing, None) or max(errors, key=errors.__getitem__)
    return check_of(name, float(np.max(list(errors.values()))), tolerance, where)


def _relative(difference: float, size: float) -> float:
    return abs(difference) / size if size else float(difference != 0)


def _relative_error(actual: float, expected: float) -> float:
    return _relative(actual - expected, expected)


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """Returns the relative error of an array, or 1 if its shape is wrong."""
    if actual.shape != expected.shape:
        return 1.0
    return _relative(norm(actual - expected), norm(expected))
