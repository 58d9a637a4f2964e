"""Where a step's time went, in terms that belong to no framework."""

from dataclasses import dataclass

PHASES = INPUT, FORWARD, BACKWARD, UPDATE, OVERHEAD, UNKNOWN = (
    "input",
    "forward",
    "backward",
    "update",
    "framework overhead",
    "not attributed",
)
#: Besides the layers, time can belong to the loss, or to a phase that has no layers.
LOSS = "loss"


@dataclass(frozen=True)
class Place:
    """One call of a layer, or else a part of the step, such as the update, which has no `type`."""

    name: str
    type: str = ""
    #: It is equal for calls that are each other's counterparts in two ports.
    key: str = ""
    #: The kind of its operations, if it is one of the framework's usual layers.
    kind: str = ""
    #: The multiplies and adds of its own matrix products, for one sample.
    flops: int = 0


@dataclass(frozen=True)
class Cost:
    """The time in one step of all operations with these places, this phase and this kind."""

    #: Indices into `Profile.places`. There are several if a compiler fused layers.
    places: tuple[int, ...]
    phase: str
    kind: str
    #: The operation that took the most of it, as its framework calls it. A wait has none.
    kernel: str
    seconds: float

    @property
    def computes(self) -> bool:
        return bool(self.kernel) and self.phase != OVERHEAD


@dataclass(frozen=True)
class MissedPath:
    """A fast path that was not taken. `what` continues a sentence about the contender."""

    #: The kind of operation that is the slower for it, or "" for all.
    kind: str
    what: str


@dataclass(frozen=True)
class Profile:
    #: Whose port of the model it is: "torch" or "keras".
    api: str
    #: The layers are in the order of the forward pass.
    places: tuple[Place, ...]
    costs: tuple[Cost, ...]
    missed: tuple[MissedPath, ...] = ()

    @property
    def step_s(self) -> float:
        return sum(cost.seconds for cost in self.costs)

    @property
    def is_valid(self) -> bool:
        known = range(len(self.places))
        return bool(self.costs) and all(
            cost.seconds > 0 and cost.places and all(place in known for place in cost.places)
            for cost in self.costs
        )
