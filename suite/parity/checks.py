"""Compares what a contender computed with the float64 reference."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from suite.contract import COMPUTE_TYPES, Network, Options, Readback, Workload, digest_weights
from suite.contract.network import Randomness
from suite.parity.jobs import Evidence, Probed
from suite.parity.reference.training import Reference, brief_batches, brief_workload
from suite.results.schema import Check

# Each tolerance lies between the worst honest error and the smallest planted fault's: see
# docs/parity.md.
LOGITS = {"float32": 1e-4, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 2e-2}
LOSS = {"float32": 0.02, "tf32": 0.2, "float16": 0.2, "bfloat16": 0.2}
RUNNING = {"float32": 2e-3, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 3e-2}
UPDATE_VECTOR = {"float32": 0.05, "tf32": 0.5, "float16": 0.5, "bfloat16": 0.5}
UPDATE_NORM, TENSOR_NORM, TENSOR_VECTOR = 0.015, 0.5, 1.0
BATCHES, SETTING, REPLICAS = 1e-4, 1e-6, 0.01
#: Stands for an error that is not a number, which JSON cannot hold.
_NOT_FINITE = 1e9

_CAUSES = {
    "batches": "another order, other scaling, other augmentation or a dropped batch",
    "logits": "other layers, padding or flatten order",
    "replica_weights": "gradients or BatchNorm statistics that are not exchanged",
    "replicas": "a model that is not spread over its devices",
    "loss": "another loss function, or a sum in place of a mean",
    "options": "this version of the framework ignores that option, or cannot apply it here",
    "randomness": "the training loop runs the model in inference mode",
    "random_draws": "a random layer that is off, or one too many",
    "running_statistics": "BatchNorm's momentum, which Keras gives as 1 minus torch's",
    "update_norm": "another learning rate, optimizer or loss",
    "update_vector": "another order or gradient",
    "tensor_update_vector": "another gradient",
}


def _check(name: str, error: float, tolerance: float, where: str | None = None) -> Check:
    error = min(float(error), _NOT_FINITE) if math.isfinite(error) else _NOT_FINITE
    return Check(check=name, error=error, tolerance=tolerance, where=where)


def _norm(values: np.ndarray) -> float:
    return float(np.linalg.norm(values.ravel()))


def _relative(difference: float, size: float) -> float:
    return abs(difference) / size if size else float(difference != 0)


def _distance(found: np.ndarray, wanted: np.ndarray) -> float:
    return _relative(_norm(found - wanted), _norm(wanted)) if found.shape == wanted.shape else 1.0


def _first_or_worst(name: str, errors: dict[str, float], tolerance: float) -> Check:
    """The worst error, at the first place that fails."""
    failing = (where for where, error in errors.items() if not error <= tolerance)
    where = next(failing, None) or max(errors, key=errors.__getitem__)
    return _check(name, float(np.max(list(errors.values()))), tolerance, where)


def check_training(evidence: Evidence, reference: Reference, brief: Workload) -> list[Check]:
    """In the order of cause and effect, so that the first failure is the telling one."""
    logits = map(brief.task.centred, (evidence.logits, reference.logits))
    checks = [
        _check_batches(evidence.batches, brief),
        _check("logits", _distance(*logits), LOGITS[brief.precision]),
    ]
    if brief.replicas:
        # Replicas that normalise their own rows keep their own running statistics.
        shared = [n in reference.moving or brief.replicas.sync_batch_norm for n in reference.before]
        first, *others = (np.array(sketch)[shared] for sketch in evidence.sketches)
        apart = {f"replica {n}": _distance(own, first) for n, own in enumerate(others, 1)}
        checks.append(_first_or_worst("replica_weights", apart or {"": 1.0}, REPLICAS))
    if not math.isnan(evidence.loss):
        # Adam takes the same steps whatever the loss's scale, so the updates cannot show that.
        error = _relative(evidence.loss - reference.loss, reference.loss)
        checks.append(_check("loss", error, LOSS[brief.precision]))
    found, wanted = (
        {name: change_of(reference, name, after[name]) for name in reference.before}
        for after in (evidence.weights, reference.after)
    )
    running = [name for name in wanted if name not in reference.moving]
    trained = [name for name, moving in reference.moving.items() if moving.any()]
    sizes = {n: _relative(_norm(found[n]) - _norm(wanted[n]), _norm(wanted[n])) for n in trained}
    checks.append(_first_or_worst("tensor_update_norm", sizes or {"": 1.0}, TENSOR_NORM))
    if running:
        errors = {name: _distance(found[name], wanted[name]) for name in running}
        checks.append(_first_or_worst("running_statistics", errors, RUNNING[brief.precision]))
    ours, theirs = (
        np.concatenate([update[name].ravel() for name in trained] or [np.empty(0)])
        for update in (found, wanted)
    )
    size = _norm(theirs)
    checks.append(_check("update_norm", _relative(_norm(ours) - size, size), UPDATE_NORM))
    checks.append(_check("update_vector", _distance(ours, theirs), UPDATE_VECTOR[brief.precision]))
    if brief.precision == "float32":
        errors = {name: _distance(found[name], wanted[name]) for name in trained}
        checks.append(_first_or_worst("tensor_update_vector", errors or {"": 0.0}, TENSOR_VECTOR))
    return checks


def change_of(reference: Reference, name: str, after: np.ndarray) -> np.ndarray:
    before = reference.before[name]
    compared = reference.moving.get(name, np.isfinite(before))  # A mask holds infinities.
    return np.subtract(after, before, out=np.zeros(before.shape), where=compared, dtype=float)


def check_randomness(found: Probed | None, wanted: Randomness) -> list[Check]:
    """That the randomness which brief training goes without does run in the timed model."""
    checks = []
    if found and wanted.shows:
        checks.append(_check("randomness", float(not found.varies), 0.0))
    if found and found.drawn is not None and (draws := wanted.in_batch(found.samples)) is not None:
        checks.append(_check("random_draws", _relative(found.drawn - draws, draws), 0.0))
    return checks


def _check_batches(seen: Sequence[tuple[np.ndarray, ...]], brief: Workload) -> Check:
    errors = {}
    for step, (found, wanted) in enumerate(zip_longest(seen, brief_batches(brief)), 1):
        whole = found and wanted and len(found) == len(wanted.arrays)
        error = max(map(_digest_error, found, wanted.arrays.values())) if whole else 1.0
        errors[f"step {step}"] = error
    return _first_or_worst("batches", errors, BATCHES)


def _digest_error(found: np.ndarray, batch: np.ndarray) -> float:
    """Single labels must be equal."""
    if batch.ndim == 1 or len(found) != len(batch):
        return float(not np.array_equal(found, batch))
    weighted = (batch * digest_weights(batch.shape[1:]).astype(float)).reshape(len(batch), -1)
    error = _relative(np.abs(found - weighted.sum(1)).max(), np.abs(weighted).sum(1).mean())
    return error if math.isfinite(error) else 1.0


def check_settings(
    found: Readback, workload: Workload, epochs: int = 0, load_epochs: int = 0
) -> list[Check]:
    """What brief training cannot see, read back from the model that is timed."""
    wanted = workload.optimizer
    right_type = found.compute_type == COMPUTE_TYPES[workload.precision]
    errors = {
        "learning_rate": _relative(
            found.learning_rate - wanted.learning_rate, wanted.learning_rate
        ),
        "weight_decay": _relative(found.weight_decay - wanted.weight_decay, wanted.weight_decay),
        "compute_type": float(not right_type or found.tf32 != (workload.precision == "tf32")),
    }
    if workload.replicas:
        errors["replicas"] = float(found.replicas != workload.replicas.count)
    if isinstance(model := workload.model, Network):
        rates = zip_longest(sorted(found.dropout_rates), sorted(model.dropout_rates), fillvalue=0)
        errors["dropout_rates"] = max((abs(ours - theirs) for ours, theirs in rates), default=0.0)
    checks = [_check(name, error, SETTING) for name, error in errors.items()]
    if epochs:
        # With loss scaling, Keras does not count a step that it skipped for an overflow.
        steps = epochs * workload.steps_per_epoch
        tolerance = 0.05 if workload.precision == "float16" else 0.0
        checks.append(_check("steps", _relative(found.steps - steps, steps), tolerance))
    if batches := load_epochs * workload.steps_per_epoch:
        checks.append(_check("batches_loaded", _relative(found.loaded - batches, batches), 0.0))
    return checks


def not_in_effect(found: Readback, wanted: Options) -> list[str]:
    """Options that were read back with another value. "auto" and 0 leave the choice open."""
    return [
        name
        for name, value in wanted.items()
        if str(value) not in ("auto", "0") and found.options.get(name, value) != value
    ]


def check_options(found: Readback, named: Options) -> list[Check]:
    """A contender must not be ranked under the name of an option that did not act."""
    idle = ", ".join(not_in_effect(found, named))
    return [_check("options", float(bool(idle)), 0.0, idle or None)] if named else []


def _cause(failed: Check) -> str | None:
    if failed.check == "tensor_update_norm" and failed.error == 1:
        return "a frozen layer"
    statistic = any(word in (failed.where or "") for word in ("mean", "var"))
    if failed.check == "running_statistics" and not statistic:
        return "a change to a tensor that is not trained"
    return _CAUSES.get(failed.check)


def explain(checks: Sequence[Check]) -> str | None:
    """None if all passed."""
    failed = [check for check in checks if not check.passed]
    if not failed:
        return None
    first = failed[0]
    text = f"{first.check} is off by {first.error:.2g} (tolerance {first.tolerance:g})"
    text += f", first at {first.where}" if first.where else ""
    text += f". Likely cause: {cause}" if (cause := _cause(first)) else ""
    return text + (f". Also off: {', '.join(c.check for c in failed[1:])}" if failed[1:] else "")


def check_all(
    evidence: Evidence, reference: Reference, workload: Workload, api: str
) -> list[Check]:
    """The randomness comes first: a loop in inference mode fails others too, less tellingly."""
    code = workload.code(api)
    return [
        *(_check(*agreement) for agreement in (code.agreements if code else ())),
        *check_randomness(evidence.probed, workload.model.randomness(api)),
        *check_training(evidence, reference, brief_workload(workload)),
        *check_settings(evidence.readback, workload),
    ]
