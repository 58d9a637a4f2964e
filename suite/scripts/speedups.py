"""Writes the file beside a script that holds its speed-ups and gives it its batches."""

import os
from pathlib import Path

import platformdirs

from suite.cache import cache_folder
from suite.contract import COMPUTE_TYPES
from suite.frameworks.bundling import Bundle
from suite.frameworks.codegen import Code, block, call, literal
from suite.loaders.conversion import conversion_for
from suite.results.privacy import scrub
from suite.scripts.request import HELPERS, Request
from suite.unedited.speedups import assembled, before_the_framework, rewrites_of
from suite.workers.process import MAIN_PACKAGES

_HEAD = '''"""The speed-ups of {name}, and what they need. They change the time alone.

To use them with other code, import this file before the framework, and call `apply(model)`.
"""

# ruff: noqa: E402
from __future__ import annotations
'''


def speedups_text(request: Request, bundle: Bundle) -> str:
    """`bundle` holds what the script takes from this file."""
    early = Bundle()
    before = block(_before_the_framework(request, early), 0)
    parts = _settings(request, bundle), _apply(request, bundle), *_batches(request, bundle)
    return assembled(_HEAD.format(name=request.name), early, before, bundle, [*parts])


def _before_the_framework(request: Request, bundle: Bundle) -> list[str]:
    bundle.imports |= {("", "os"), ("pathlib", "Path")}
    usual = literal(scrub(str(platformdirs.user_cache_path("epochbench"))))
    lines = [f'CACHE = Path(os.environ.get("EPOCHBENCH_CACHE") or {usual}).expanduser()']
    # Any other interpreter's path is private, as it is in a contender's name.
    if request.python and (python := Path(request.python)).is_relative_to(cache_folder()):
        place = Code(f"CACHE / {literal(python.relative_to(cache_folder()).as_posix())}")
        lines.append(call(bundle.use(f"{HELPERS}:restart_in"), place, MAIN_PACKAGES))
    settings = before_the_framework(request.name, request.options, request.device, bundle)
    return [*lines, *map(scrub, settings)]


def _settings(request: Request, bundle: Bundle) -> list[str]:
    workload, settings = request.workload, bundle.use(f"{request.name}.runtime:apply_settings")
    lines = [f"DEVICE = {literal(request.device)}", f"OPTIONS = {literal(dict(request.options))}"]
    given = [Code("DEVICE")], workload.precision, Code("OPTIONS"), workload.data.varies
    lines.append(call(settings, *given))
    if request.api == "keras":
        policy = bundle.use("suite.models.build_keras:set_policy")
        lines.append(call(policy, COMPUTE_TYPES[workload.precision]))
    return lines


def _apply(request: Request, bundle: Bundle) -> list[str]:
    module, lines = f"{request.name}.rewrites", []
    if request.api == "torch" and request.options["layout"] == "channels_last":
        bundle.imports.add(("", "torch"))
        lines.append("model.to(memory_format=torch.channels_last)")
    chosen = rewrites_of(request.name, request.options)
    lines += [f"{bundle.use(f'{module}:{name}')}(model)" for name in chosen]
    return _function("apply(model)", "Rewrites the model in place.", [*lines, "return model"])


def _batches(request: Request, bundle: Bundle) -> list[list[str]]:
    """Return the functions that give the batches to train on, and those that are held out."""
    workload, data, use = request.workload, request.workload.data, bundle.use
    # A loader from a notebook may hold the user's data, so its recorded epoch stands for it.
    if data.loader and not data.loader.source.pickled and not workload.inference:
        return _from_loader(request, bundle)
    folder = literal(Path(os.path.relpath(data.folder, cache_folder())).as_posix())
    files, names = [*map(data.stored_as, data.array_names)], (data.input_names, data.target_names)
    reading = [
        f"arrays = {use(f'{HELPERS}:read_arrays')}(CACHE / {folder}, {literal(files)}, split)",
        f"return {call(use('suite.contract.batch:Batch') + '.named', *names, Code('arrays'))}",
    ]
    about = "Returns the scaled samples, with any channels last. Read your own here."
    functions = [_function("load_data(split)", about, reading)]
    given = [Code("samples.size"), workload.batch_size, workload.seed]
    if how := workload.augmentation:
        bundle.imports.add(("", "numpy as np"))
        fills = workload.padding_values.items()
        given += [
            Code(call(use("suite.contract.augmentation:Augmentation"), how.flip, how.crop)),
            {name: Code(call("np.array", a.tolist(), a.dtype.name)) for name, a in fills},
        ]
    preload = use(f"{request.name}.pipeline:preload")
    training = [
        'samples = load_data("train")',
        f"sampler = {call(use('suite.contract.sampler:Sampler'), *given)}",
        f"return {preload}(samples, sampler, DEVICE, OPTIONS)",
    ]
    batch = "batch"
    if request.api == "torch":
        place = '"cpu"' if workload.inference else "DEVICE"
        batch = f"{use('suite.frameworks.torch.tensors:to_tensors')}(batch, True, {place})"
    in_order = [
        f"batches = {use(f'{HELPERS}:in_batches')}(load_data(split), {workload.batch_size})",
        f"return ({batch}.pair for batch in batches)",
    ]
    return [
        *functions,
        _function("training_batches()", "Keeps all samples on the device.", training),
        _function('in_order(split="test")', "Yields each batch's inputs and targets.", in_order),
    ]


def _from_loader(request: Request, bundle: Bundle) -> list[list[str]]:
    data, use = request.workload.data, bundle.use
    assert data.loader
    opening = use("suite.loaders.opening:loaders_of")
    function = Code(request.reference(data.loader.source, "loader", use))
    conversion = call(use("suite.loaders.conversion:Conversion"), **vars(conversion_for(data)))
    feed, training = use("suite.loaders.feeding:Feed"), ["loader = open_loaders()[0]"]
    if workers := request.options.get("workers"):
        training.append(f"loader = loader.with_workers({workers})")
    training += [
        f"feed = {feed}(loader, CONVERSION, {data.loader.steps})",
        f"return {use(f'{request.name}.pipeline:from_loader')}(feed, DEVICE, OPTIONS)",
    ]
    arrays = f"{use('suite.loaders.conversion:Arrays')}()"
    if request.api == "torch":
        arrays = f"{use('suite.loaders.conversion:torch_arrays')}(DEVICE, True)"
    testing = ["batches = open_loaders()[1].batches(0)"]
    testing.append(f"return (CONVERSION.pair(batch, {arrays}) for batch in batches)")
    opened = [f"return {call(opening, function, data.loader.asked_batch_size)}"]
    bundle.imports.add(("functools", "cache"))
    return [
        [f"CONVERSION = {conversion}"],
        ["@cache", *_function("open_loaders()", "Calls your own function.", opened)],
        _function("training_batches()", "Reads your loader as it is.", training),
        _function("in_order()", "Yields the inputs and targets of your test loader.", testing),
    ]


def _function(head: str, about: str, lines: list[str]) -> list[str]:
    return [f"def {head}:", *(f"    {line}" for line in [f'"""{about}"""', *lines])]
