"""Fills an implementation's `script.py.jinja` with a workload and a contender's options."""

import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2
import platformdirs

from suite.cache import cache_folder
from suite.contract import COMPUTE_TYPES, LOSS_SCALE, CodeModel, Options, Workload, allocator
from suite.contract.registry import implementation, package_of
from suite.frameworks import recipes
from suite.models.files.source import keras_source, torch_source
from suite.plan.as_written import written_settings
from suite.results.privacy import scrub
from suite.scripts.bundling import Bundle, names_in
from suite.workers.process import MAIN_PACKAGES

_TEMPLATE = "script.py.jinja"
#: Stands for the bundled definitions until the template has asked for them all.
_BUNDLE = "\0"


def script(
    name: str,
    workload: Workload,
    device: str,
    options: Options,
    folder: Path,
    python: str | None = None,
    generated: Mapping[str, str] | None = None,
) -> str | None:
    """Return a script for this folder, or None if the implementation has no template.

    `python` is the contender's own interpreter, and `generated` maps the usual name of a translated
    loss's file to the one that it has in the folder.
    """
    spec, described = importlib.util.find_spec(package_of(name)), implementation(name)
    assert spec and spec.origin
    if not (package := Path(spec.origin).parent).joinpath(_TEMPLATE).exists():
        return None
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([package, Path(__file__).parent]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # Users' text enters a script only through this filter, which makes it a literal.
    templates.filters["py"] = ascii
    bundle, code, data = Bundle(), workload.code(described.api), workload.data
    if isinstance(workload.model, CodeModel):
        model_text = code and code.source.text
    elif described.api == "torch":
        model_text = torch_source(workload.model)
    else:
        model_text = keras_source(workload.model, options["layout"])
    loss = workload.loss and workload.loss.sources[described.api]
    variables = described.environment(options, device)
    text = templates.get_template(_TEMPLATE).render(
        name=name,
        workload=workload,
        device=device,
        options=options,
        compute_type=COMPUTE_TYPES[workload.precision],
        loss_scale=LOSS_SCALE,
        environment={key: scrub(value) for key, value in variables.items()},
        allocator=list(allocator.STEADY.values()) if options["malloc"] == "keep" else [],
        cache=scrub(str(platformdirs.user_cache_path("epochbench"))),
        arrays=Path(os.path.relpath(data.folder, cache_folder())).as_posix(),
        several=len(data.input_names) > 1,
        inputs=data.split("train").inputs,
        x=data.split("train").inputs["x"],
        y=data.split("train").y,
        code=code,
        model_text=model_text,
        model_path=_path_from(folder, code.source.path or code.source.folder) if code else "",
        recipes=recipes,
        files=tuple(map(data.stored_as, data.array_names)),
        loss=loss,
        loss_path=_path_from(folder, loss.path or loss.folder) if loss else "",
        generated=generated or {},
        written=dict(written_settings(workload.model, described.api)),
        exempt=workload.exempt_from_decay(described.api),
        python=python,
        python_in_cache=python and _in_cache(Path(python)),
        main_packages=MAIN_PACKAGES,
        use=bundle.use,
        names_in=names_in,
        bundle=_BUNDLE,
    )
    return re.sub(r"\n{4,}", "\n\n\n", text.replace(_BUNDLE, bundle.text(), 1))


def _in_cache(path: Path) -> str | None:
    """Any other interpreter's path is private, as it is in a contender's name."""
    cache = cache_folder()
    return path.relative_to(cache).as_posix() if path.is_relative_to(cache) else None


def _path_from(folder: Path, path: str) -> str:
    """Name a file without the user's name: relative to the script, or else to the home folder."""
    try:
        relative = os.path.relpath(path or ".", folder.resolve())
    except ValueError:  # It is on another drive.
        return scrub(path)
    return relative if scrub(f"/{relative}") == f"/{relative}" else scrub(path)
