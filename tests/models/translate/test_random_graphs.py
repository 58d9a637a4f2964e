"""Random graphs, translated to the other framework and back."""

import functools
import itertools

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings

from suite.models.translate.translating import OTHER_API
from tests.models.translate import random_models
from tests.models.translate.translating import assert_ruff_passes, checked_port, saved


@pytest.mark.parametrize(
    "examples", [6, pytest.param(150, marks=pytest.mark.slow)], ids=["few", "many"]
)
@pytest.mark.parametrize("api", ["torch", "keras"])
def test_a_random_graph_translates_there_and_back(api, examples, tmp_path):
    numbers = itertools.count()

    @given(random_models.models)
    @example(([("dropout", "channels"), ("dropout", "samples")], "flatten"))
    @settings(
        max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    def there_and_back(description):
        there = checked_port(
            api, functools.partial(getattr(random_models, f"in_{api}"), description)
        )
        back = checked_port(OTHER_API[api], saved(there, tmp_path / f"there{next(numbers)}.py"))
        saved(back, tmp_path / f"back{next(numbers)}.py")

    there_and_back()
    assert_ruff_passes(tmp_path)
