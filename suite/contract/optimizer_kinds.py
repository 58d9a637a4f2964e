"""The optimizers that torch and Keras both have. A new one needs only an entry in `KINDS`.

Any other optimizer runs in its own framework alone. So do Adafactor and Muon, whose updates
depend on the order in which a framework keeps a kernel's axes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from suite.contract.code_model import ModelSource


@dataclass(frozen=True)
class Kind:
    #: Its class in `torch.optim` and in `keras.optimizers`.
    classes: tuple[str, str]
    #: By its name in the recipe, each setting's argument in torch and in Keras.
    settings: Mapping[str, tuple[str, str]]
    #: The recipe's defaults, where they are not those of `Optimizer`.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    #: Further arguments that both have under one name, with torch's defaults.
    shared: Mapping[str, Any] = field(default_factory=dict)
    #: Keras adds epsilon under the root, and so gets the square of torch's.
    squares_epsilon: bool = False
    #: Those of `shared` that Keras fixes, with their values. Other values need `keras_variant`.
    fixed_in_keras: Mapping[str, Any] = field(default_factory=dict)
    keras_variant: str = ""
    #: The learning rate at which one update moves a weight by about 1e-5, for parity.
    brief_rate: float = 1e-5


_EPSILON, _MOMENTUM = {"epsilon": ("eps", "epsilon")}, {"momentum": ("momentum", "momentum")}
#: Keras takes the two betas apart, as `beta_1` and `beta_2`.
_ADAM = {"betas": ("betas", "betas"), **_EPSILON}
KINDS = {
    "adam": Kind(("Adam", "Adam"), _ADAM, shared={"amsgrad": False}),
    # Keras' AdamW is its Adam with a decay.
    "adamw": Kind(("AdamW", "Adam"), _ADAM, {"weight_decay": 0.01}, {"amsgrad": False}),
    "sgd": Kind(
        ("SGD", "SGD"),
        {**_MOMENTUM, "nesterov": ("nesterov", "nesterov")},
        {"learning_rate": 0.01, "momentum": 0.9},
        brief_rate=1e-4,
    ),
    "rmsprop": Kind(
        ("RMSprop", "RMSprop"),
        {"rho": ("alpha", "rho"), **_EPSILON, **_MOMENTUM},
        shared={"centered": False},
        squares_epsilon=True,
        brief_rate=2e-6,
    ),
    "adadelta": Kind(
        ("Adadelta", "Adadelta"),
        {"rho": ("rho", "rho"), **_EPSILON},
        {"learning_rate": 1.0, "rho": 0.9, "epsilon": 1e-6},
        brief_rate=5e-3,
    ),
    "adagrad": Kind(
        ("Adagrad", "Adagrad"),
        _EPSILON,
        {"learning_rate": 0.01, "epsilon": 1e-10},
        {"initial_accumulator_value": 0.0},
        squares_epsilon=True,
        brief_rate=3e-5,
    ),
    "adamax": Kind(("Adamax", "Adamax"), _ADAM, {"learning_rate": 0.002}),
    "nadam": Kind(
        ("NAdam", "Nadam"),
        _ADAM,
        {"learning_rate": 0.002},
        {"momentum_decay": 0.004},
        fixed_in_keras={"momentum_decay": 1.0},
        keras_variant="suite.frameworks.keras.optimizers:NadamAsInTorch",
    ),
}
OPTIMIZERS = tuple(KINDS)


def recipe_of(api: str, kind: ModelSource, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the recipe of an optimizer of this class, from all its arguments but the rate."""
    side, rest = int(api == "keras"), dict(arguments)
    names = {known.classes[side]: name for name, known in reversed(KINDS.items())}
    names |= {"AdamW": "adamw"}
    is_the_frameworks = kind.module == ("torch.optim", "keras.optimizers")[side]
    own = {"optimizer": kind.function, "own_class": kind, "more": tuple(arguments.items())}
    if not (name := is_the_frameworks and names.get(kind.function)):
        return own
    known, decay = KINDS[name], rest.pop("weight_decay", None)
    if "beta_1" in rest:
        rest["betas"] = rest.pop("beta_1"), rest.pop("beta_2")
    if name == "adam" and decay and (side or rest.pop("decoupled_weight_decay", False)):
        name = "adamw"
    recipe = {key: rest.pop(theirs[side]) for key, theirs in known.settings.items()}
    recipe |= {"momentum": float(recipe["momentum"])} if "momentum" in recipe else {}
    if side and known.squares_epsilon:
        recipe["epsilon"] **= 0.5
    rest |= known.fixed_in_keras if side else {}
    more = [(key, rest.pop(key)) for key in known.shared]
    if any(rest.values()):
        return own
    recipe |= {"weight_decay": decay or 0.0} if decay is not None or name == "adamw" else {}
    changed = tuple((key, value) for key, value in more if value != known.shared[key])
    return {"optimizer": name, **recipe} | ({"more": changed} if changed else {})
