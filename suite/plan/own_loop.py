"""Plans for a Keras model that only its own `fit` can train, such as one with a `train_step`."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from suite.contract import CodeModel, Dataset
from suite.contract.registry import implementation, missing
from suite.contract.script import Script
from suite.errors import BadInput
from suite.plan.model_flags import code_sources, source_for_data
from suite.plan.settings import Settings
from suite.results.command import flag
from suite.workers.model_jobs import OtherInputKind
from suite.workers.script_jobs import Examined, ExamineFit

_BACKENDS = ("keras_tf", "keras_torch", "keras_jax")
#: The flags that would change what the loop does, besides those of the recipe.
_OF_OUR_LOOP = (
    "optimizer",
    "augment",
    "freeze",
    "precision",
    "threads",
    "load_only",
    "replicas",
    "nodes",
    "torch_model",
    "torch_loss",
    "keras_loss",
)


def flags_of_our_loop(settings: Settings) -> list[str]:
    given = settings.given()
    return [flag(key) for key in (*settings.recipe(), *_OF_OUR_LOOP) if key in given]


def with_own_fit(
    found: OtherInputKind, settings: Settings, data: Dataset, run: Callable[[ExamineFit], Examined]
) -> tuple[CodeModel, str]:
    """Try it on one backend after another. Return the model and its precision."""
    source, causes = source_for_data(code_sources(settings)["keras"], "keras", data), {}
    about = f"{source} {found.own_loop}"
    other_job = "To time the model's outputs under the task's usual loss, add --loss task."
    if flags := flags_of_our_loop(settings):
        raise BadInput(found.refusal or f"{about}, on which {flags[0]} cannot act. {other_job}")
    for name in (name for name in _BACKENDS if not missing(implementation(name))):
        try:
            examined = run(ExamineFit(Script(source, name), data, settings.batch_size))
        except BadInput as error:
            causes[name] = str(error).rstrip(".")
            continue
        why = f"the Keras model {found.own_loop}, which cannot be given to another framework"
        return unseen_model(examined, data, why), examined.precision
    tried = "; ".join(f"in {name}, {cause}" for name, cause in causes.items())
    raise BadInput(
        found.refusal
        or f"{about}, and its fit fails: {tried}. Give a function that builds and compiles it, "
        f"and the data that it takes. {other_job}"
    )


def unseen_model(examined: Examined, data: Dataset, why: str) -> CodeModel:
    """Return a model of which only its script and its size are known."""
    source = examined.script.source
    code = Path(source.path).read_bytes() if source.path else b""
    digest = hashlib.sha256(code + ascii((source.name, examined.parameters)).encode()).hexdigest()
    model = CodeModel(source.name, digest, data.shape, 0, examined.parameters, 0, (), {}, {})
    return replace(model, untranslated=why, script=examined.script)
