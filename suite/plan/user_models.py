"""`--torch-model` and `--keras-model`, on the parent's side."""

from collections.abc import Sequence

from suite.contract.code import Source
from suite.contract.registry import implementation
from suite.errors import BadInput
from suite.plan.contenders import Contender
from suite.plan.settings import Settings
from suite.storage import user_path


def references(settings: Settings) -> dict[str, Source]:
    found = {}
    for api, text in (("torch", settings.torch_model), ("keras", settings.keras_model)):
        if text is None:
            continue
        if isinstance(text, Source):
            found[api] = text
            continue
        file, _, function = text.rpartition(":")
        if not file or not function.isidentifier():
            raise BadInput(f"--{api}-model {text} names no function. Give FILE.py:FUNCTION.")
        path = user_path(file)
        if not path.is_file():
            raise BadInput(f"--{api}-model: {file} does not exist. Check the path.")
        found[api] = Source(function, str(path.absolute()))
    return found


def check_references(settings: Settings, contenders: Sequence[Contender]) -> None:
    code = references(settings)
    if code and settings.model:
        raise BadInput("--model and a model from your own code exclude each other. Give one.")
    for contender in contenders if code else ():
        api = implementation(contender.implementation).api
        if api not in code:
            raise BadInput(f"{contender.name} has no model. Add --{api}-model, or leave it out.")
