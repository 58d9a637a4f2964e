"""Writes the lines with which a script builds the model and the loss, as its contender did."""

import ast

from suite.contract import COMPUTE_TYPES, Network
from suite.frameworks.codegen import Code, block, call, literal
from suite.frameworks.program import Use
from suite.models.code.catalogs import CATALOGS
from suite.models.code.signature import building_arguments
from suite.models.files.source import source_of
from suite.plan.as_written import written_settings
from suite.scripts.request import HELPERS, Request

_CODE = "suite.models.code"


def build_function(request: Request, use: Use) -> str:
    """Return the code of `build`. For a model file, it begins with its imports."""
    if isinstance(model := request.workload.model, Network):
        return source_of(model, request.api, request.options["layout"])
    source = model.code[request.api].source
    if source.catalog:
        function, here = CATALOGS[source.catalog], use(f"{HELPERS}:HERE")
        place = literal(request.path(source.path or source.folder))
        path = Code(f"str({here} / Path({place}).expanduser())")
        facts = dict(sorted(building_arguments(function, source.facts | {"folder": path}).items()))
        name = use(f"{_CODE}.catalogs:{function.__name__}")
        lines = [f"return {call(name, path if source.path else source.function, **facts)}"]
    elif source.text:
        lines = [f"return {request.reference(source, 'port', use)}()"]
    else:
        asking = use(f"{_CODE}.signature:building_arguments")
        arguments = call(asking, Code("function"), source.facts)
        lines = [
            f"function = {request.reference(source, 'model', use)}",
            call(use("suite.loaders.opening:seed_everything"), source.seed),
            f"return function(**{arguments})",
        ]
    return f"{source.step}\n\ndef build():\n{block(lines, 4)}".lstrip()


def model_lines(request: Request, use: Use) -> list[str]:
    """Return the lines that leave a `model` with the weights that were timed."""
    api, workload, code = request.api, request.workload, request.workload.code(request.api)
    written, module = dict(written_settings(workload.model, api)), f"{_CODE}.{api}_model"
    lines, forward = ["model = build()"], "model.forward" if api == "torch" else "model.call"

    def change(place: str, *given: object) -> None:
        lines.append(call(use(place), Code("model"), *given))

    def wrap(place: str, *given: object) -> None:
        lines.append(f"{forward} = {call(use(place), Code(forward), *given)}")

    if api == "torch" and written:
        lines = [f"model = {use('suite.frameworks.torch.compiled:build_uncompiled')}(build)"]
    if "dtype_policy" in written:  # The run's precision takes the place of the model's own.
        policy = use("suite.models.build_keras:set_policy")
        lines.append(call(policy, COMPUTE_TYPES[workload.precision]))
        change("suite.frameworks.keras.compiled:replace_policy", written["dtype_policy"])
    if code and api == "keras" and code.left_out and not code.wrapped:
        change(f"{_CODE}.own_step:set_aside")
    if code and code.source.freeze:
        change(f"{module}:freeze", code.source.freeze)
    if code and code.source.step:
        lines.append("model = Step(model)")
    elif code and code.wrapped:
        given = Code("model"), ast.literal_eval(code.source.batch), code.source.task
        lines.append(f"model = {call(use(f'{module}:with_its_loss'), *given)}")
    elif code:
        if code.source.loss == "model":
            wrap(f"{_CODE}.signature:only_loss")
        if code.source.inputs[1:]:
            change(f"{module}:connect", code.source.inputs)
    if code and not code.source.text:
        change(f"{module}:materialize", _example(request, use))
    if code and code.removed_activation is not None:
        change(f"{module}:remove_activation", code.removed_activation)
    if code and code.returns_structure:
        wrap(f"{_CODE}.signature:first_output")
    if code and code.inverted_activation:
        wrap(f"{module}:giving_logits", code.inverted_activation)
    start = f"{use(f'{HELPERS}:HERE')} / {literal(request.start)}"
    if api == "torch":
        return [*lines, f"model.load_state_dict(torch.load({start}))", "apply(model.to(DEVICE))"]
    return [*lines, f"model.set_weights([*np.load({start}).values()])", "apply(model)"]


def _example(request: Request, use: Use) -> Code:
    inputs = request.workload.data.read_batch([0]).inputs.items()
    zeros = {name: Code(call("np.zeros", a.shape, a.dtype.name)) for name, a in inputs}
    return Code(call(use("suite.contract.batch:Batch"), zeros, {}))


def criterion_lines(request: Request, use: Use) -> list[str]:
    task, own, api = request.workload.task, request.workload.loss, request.api
    if task.name == "classification" and task.is_basic and not (own or task.ignores or task.places):
        usual = "keras.losses.SparseCategoricalCrossentropy(from_logits=True)"
        return [f"criterion = {'torch.nn.CrossEntropyLoss()' if api == 'torch' else usual}"]
    keys = "loss", "outputs", "places", "ignores", "label_smoothing", "class_weights", "has_classes"
    lines = [f"task = {call('SimpleNamespace', **{key: getattr(task, key) for key in keys})}"]
    device = ", DEVICE" if api == "torch" else ""
    if not own:
        return [*lines, f"criterion = {use(f'suite.frameworks.losses:{api}_loss')}(task{device})"]
    source = own.sources[api]
    adapter = use(f"{_CODE}.own_loss:{f'of_{api}_port' if source.text else f'in_{api}'}")
    activation = "" if source.text else f", {literal(own.activation)}"
    made = f"{adapter}({request.reference(source, 'loss', use)}, task{activation}{device})"
    if api == "keras":
        made = f"{use(f'{_CODE}.own_loss:as_keras_loss')}({made})"
    return [*lines, f"criterion = {made}"]
