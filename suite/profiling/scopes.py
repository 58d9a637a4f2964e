"""Marks each call of a layer with a label, by which a profiler's events find that layer again."""

import contextlib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Any

from suite.contract import Workload
from suite.contract.code_model import WeightedCall
from suite.contract.profile import Place
from suite.profiling import kinds

#: TensorFlow and XLA keep only letters and digits as they are.
_LABEL = re.compile(r"epochbench(\d+)x")


@dataclass
class _Running:
    place: Place
    #: What a known layer with weights calls belongs to that layer.
    is_whole: bool
    #: Holds the label of the code that it runs after a layer inside it has returned.
    resumed: ExitStack


class Scopes:
    """`scope` is the framework's way to give a name to all that runs inside a `with` block."""

    def __init__(
        self, scope: Callable[[str], AbstractContextManager[Any]], workload: Workload, api: str
    ) -> None:
        self.scope, self.api, self.inference = scope, api, workload.inference
        self.weighted: dict[int | str, list[WeightedCall]] = defaultdict(list)
        for call in workload.weighted_calls(api):
            self.weighted[call.layer].append(call)
        #: Each place with its index.
        self.places: dict[Place, int] = {}
        #: How often the model's Python has run.
        self.passes = 0
        self.running: list[_Running] = []
        self.counts: Counter[object] = Counter()
        self.latest_key = ""

    def wrap(self, outer: int | str, inner: int | str) -> None:
        """Let one call of the outer layer stand for all calls of the inner one."""
        if calls := self.weighted.get(inner):
            forward, whole = sum(c.forward_flops for c in calls), sum(c.flops for c in calls)
            self.weighted[outer] = [replace(calls[0], forward_flops=forward, flops=whole)]

    def index(self, place: Place) -> int:
        return self.places.setdefault(place, len(self.places))

    def find(self, text: str) -> int | None:
        """Return the index of the innermost place whose label is in an event's name."""
        labels = _LABEL.findall(text)
        return int(labels[-1]) if labels else None

    def find_all(self, sources: Iterable[str]) -> tuple[int, ...]:
        """Return the places of a fused kernel's operations, the one with the most of them first."""
        places = Counter(place for text in sources if (place := self.find(text)) is not None)
        return tuple(dict(places.most_common()))

    def of(self, place: Place) -> AbstractContextManager[Any]:
        return self.scope(f"epochbench{self.index(place)}x")

    def around(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function`, marked as this part of the step."""

        @functools.wraps(function)
        def marked(*args: Any, **kwargs: Any) -> Any:
            with self.of(Place(part)):
                return function(*args, **kwargs)

        return marked

    @contextlib.contextmanager
    def model(self, model: object) -> Iterator[None]:
        self.passes += 1
        self.counts, self.latest_key = Counter(), ""
        with self._entered(Place("", type(model).__name__), is_whole=False):
            yield

    @contextlib.contextmanager
    def layer(self, layer: object, name: str, id: int | str | None) -> Iterator[None]:
        """`id` is the layer's `WeightedCall.layer`."""
        if not self.running or self.running[-1].is_whole:
            yield
            return
        outer = self.running[-1]
        layer_class: type = type(layer)
        place = Place(name, layer_class.__name__, kind=kinds.of_layer(layer_class))
        calls = self.weighted.get(id) if id is not None else None
        place = self._weighted(place, calls) if calls else self._weightless(place)
        outer.resumed.close()
        with self._entered(place, is_whole=bool(calls)):
            yield
        outer.resumed.enter_context(self.of(self._weightless(outer.place)))

    @contextlib.contextmanager
    def _entered(self, place: Place, is_whole: bool) -> Iterator[None]:
        with self.of(place), ExitStack() as resumed:
            self.running.append(_Running(place, is_whole, resumed))
            try:
                yield
            finally:
                self.running.pop()

    def _numbered(self, key: str) -> str:
        self.counts[key] += 1
        return f"{key} #{self.counts[key]}"

    def _weighted(self, place: Place, calls: list[WeightedCall]) -> Place:
        earlier = self.counts[calls[0]]
        self.counts[calls[0]] += 1
        flops = [call.forward_flops if self.inference else call.flops for call in calls]
        self.latest_key = self._numbered(calls[0].key)
        return replace(place, key=self.latest_key, flops=sum(flops[earlier : earlier + 1]))

    def _weightless(self, place: Place) -> Place:
        """Such a layer is known by its kind, and by the layer with weights that ran before it."""
        return replace(place, key=self._numbered(f"{self.latest_key}, {place.kind or place.type}"))
