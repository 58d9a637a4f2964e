"""Holds a script under speed-ups, or on another backend, against its plain run."""

import numpy as np

from suite.parity.checks import check_of, distance
from suite.parity.reference.training import norm
from suite.results.schema import Check
from suite.workers.script_jobs import Probed

#: At a real learning rate, Adam turns the rounding in a tiny gradient into a whole step.
_LOSS, _UPDATE_NORM, _UPDATE_VECTOR = 0.01, 0.05, 0.5


def check_script(found: Probed, plain: Probed) -> list[Check]:
    changes = [np.concatenate([[], *map(np.ravel, each.changes)]) for each in (found, plain)]
    if found is plain:
        return [check_of("updates", not changes[0].any(), 0.0)]
    return [
        check_of("script_loss", distance(np.array(found.losses), np.array(plain.losses)), _LOSS),
        check_of(
            "update_norm", distance(*(np.array(norm(each)) for each in changes)), _UPDATE_NORM
        ),
        check_of("update_vector", distance(*changes), _UPDATE_VECTOR),
    ]
