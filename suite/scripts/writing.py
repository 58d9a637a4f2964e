"""Writes a take-home script: the model, the trainer's own source, and the contender's program."""

import ast
import importlib
import json
import re
import textwrap
from typing import Any

from suite.contract.registry import BUILT_IN
from suite.frameworks.bundling import Bundle, import_lines
from suite.frameworks.codegen import block, call, escape, literal
from suite.frameworks.program import Use
from suite.plan.recipe import recipe_notices
from suite.scripts.building import build_function, criterion_lines, model_lines
from suite.scripts.request import HELPERS, Request
from suite.scripts.speedups import speedups_text

_TRAINERS = {"torch": "pure_torch.training", "keras": "suite.frameworks.keras.training"}
#: What the generated lines may use, with the import that gives it.
_IMPORTS = {name: ("", name) for name in ("sys", "time", "torch", "keras")} | {
    "np": ("", "numpy as np"),
    "nn": ("torch", "nn"),
    "layers": ("keras", "layers"),
    "Path": ("pathlib", "Path"),
    "SimpleNamespace": ("types", "SimpleNamespace"),
}
_OF_SPEEDUPS = ("DEVICE", "apply", "in_order", "training_batches")
_END = 'if __name__ == "__main__":\n    main(int(sys.argv[1]) if sys.argv[1:] else 5)\n'


def script(request: Request) -> str | None:
    """Return the script, and save the files that it needs. Only our implementations have one."""
    if request.name not in BUILT_IN:
        return None
    bundle = Bundle([_TRAINERS[request.api]], rest := Bundle())

    def use(thing: Any) -> str:
        if isinstance(thing, str):
            return bundle.use(thing)
        if isinstance(thing, list):
            file = request.save(f"{request.api}_schedule.json", json.dumps(thing).encode())
            return call(bundle.use(f"{HELPERS}:from_json"), file)
        return request.reference(thing, "optimizer", bundle.use)

    build = re.sub(r"\A((from|import) .*\n|\n)*", "", build_function(request, use)).rstrip()
    lines = (_inference if request.workload.inference else _training)(request, use)
    main = f"def main(epochs):\n{block([*model_lines(request, use), *lines], 4)}"
    trainer = bundle.text()
    tree = ast.parse("\n".join([build, trainer, main, _END]))
    words = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    imports = import_lines(bundle.imports | {_IMPORTS[word] for word in words & _IMPORTS.keys()})
    text = speedups_text(request, rest).encode()
    module = request.save(f"{request.speedups}.py", text).removesuffix(".py")
    own = import_lines((module, name) for name in words & {*bundle.borrowed, *_OF_SPEEDUPS})
    head = f"{_docstring(request)}\n\n{own}\n\n# isort: split\n{imports}"
    return "\n\n\n".join(filter(None, [head, build, trainer, main, _END]))


def _docstring(request: Request) -> str:
    verb = "Runs" if request.workload.inference else "Trains"
    notes = [f"It leaves out {escape(part, 400)}." for part in request.left_out]
    notes += recipe_notices(request.workload.optimizer)
    if request.python:
        notes.append("It needs the interpreter that this contender had, with its libraries.")
    title = f"{verb} the model as {request.name} does at its best. Its argument is the epochs."
    return '"""' + "\n\n".join([title, *(textwrap.fill(note, 88) for note in notes)]) + '"""'


def _training(request: Request, use: Use) -> list[str]:
    workload, trainer = request.workload, _TRAINERS[request.api]
    program = importlib.import_module(f"{request.name}.program")
    lines = ["batches = training_batches()", *criterion_lines(request, use)]
    lines += program.training(workload, request.device, request.options, use)
    validate = "validate" if workload.data.test_samples else ""
    if validate and request.api == "torch":
        lines += ["", "@torch.no_grad()", "def validate():", "    model.eval()"]
        lines += [f"    return {use(f'{trainer}:mean_loss')}(loss_of, in_order())", ""]
    elif validate:
        validate = f"lambda: {use(f'{HELPERS}:evaluate')}(model, in_order())"
    code = workload.code(request.api)
    own = "model.model" if code and (code.wrapped or code.source.step) else "model"
    progress = f"{use(f'{HELPERS}:Progress')}({validate})"
    if request.api == "torch":
        lines.append(f"{use(f'{trainer}:train')}(model, step, batches, epochs, {progress})")
        lines.append(f'torch.save({own}.cpu().state_dict(), __file__.removesuffix(".py") + ".pt")')
    else:
        lines.append(f"{use(f'{trainer}:train')}(model, batches, epochs, {progress})")
        lines.append(f"{use(f'{HELPERS}:save_copy')}({own}, build(), __file__)")
    return [line for line, before in zip(lines, ["", *lines], strict=False) if line or before]


def _inference(request: Request, use: Use) -> list[str]:
    program = importlib.import_module(f"{request.name}.program")
    given, answering = (request.workload, request.device, request.options, use), []
    if request.api == "torch":
        lines = ["model.eval()", *program.inference(*given)]
        answering = ["    with torch.inference_mode(), autocast:"]
    else:  # How it is compiled decides how it predicts.
        lines = [*criterion_lines(request, use), *program.training(*given)]
        lines = [line for line in lines if not line.startswith("batches.")]
        ways = f"{use(f'{_TRAINERS[request.api]}:ways_to_predict')}(model)"
        lines.append(f"answer = {ways}[{literal(request.options['call'])}]")
    return [
        *lines,
        'requests = [x for x, _ in in_order("train")]',
        "for epoch in range(1, epochs + 1):",
        "    began = time.perf_counter()",
        *answering,
        f"{'    ' * (1 + len(answering))}outputs = [answer(x) for x in requests]",
        '    print(f"epoch {epoch}: {time.perf_counter() - began:.4f} s")',
        'np.save(__file__.removesuffix(".py") + ".npy", np.concatenate(outputs))',
    ]
