"""Plans for `--script`: the script itself is timed, and the frameworks on its lifted step."""

import hashlib
import math
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from suite.cache import cache_entry, cache_folder
from suite.contract import Dataset
from suite.contract.code_model import ModelSource
from suite.contract.registry import BUILT_IN, DEFAULTS, implementation, missing
from suite.contract.script import Script
from suite.data.unlabelled import save_as_they_are
from suite.errors import BadInput
from suite.plan.contenders import Contender
from suite.plan.loader_data import cached
from suite.plan.settings import Settings
from suite.results.command import flag
from suite.results.schema import AS_WRITTEN, AT_THEIR_BEST, YOUR_SCRIPT
from suite.storage import user_path
from suite.workers.script_examination import Watched, WatchScript

#: The flags that say how to time. The script decides all else.
_BESIDE_A_SCRIPT = {"script", "contenders", "timeout", "epochs", "rounds", "resolution", "samples"}
_BESIDE_A_SCRIPT |= {"max_minutes", "schedule", "unchecked", "skip_parity", "share_data", "port"}
_BESIDE_A_SCRIPT |= {"quick"}
#: An epoch of the benchmark is one of the script's if it takes that long, or else so many steps.
_EPOCH_S, _SHORTEST_S, _LONGEST_S, _MOST_STEPS, _MOST_BYTES = 1.0, 0.3, 2.5, 1000, 300_000_000


def watch(settings: Settings, run: Callable[[WatchScript], Watched]) -> Watched:
    if others := [key for key in settings.given() if key not in _BESIDE_A_SCRIPT]:
        raise BadInput(f"Your script decides what it trains, and how. Leave out {flag(others[0])}.")
    if sys.platform == "win32":
        raise BadInput("A script's writes cannot be diverted on Windows. Run it in WSL.")
    source, arguments = settings.script, list[str]()
    if not isinstance(source, ModelSource):
        source, arguments = _parsed(str(source))
    folder = str(Path.cwd())
    key = hashlib.sha256(ascii((source.path, source.name, arguments, folder)).encode()).hexdigest()
    with cache_entry(downloads := cache_folder() / "downloads" / key):
        pass
    return run(WatchScript(Script(source, "", 0, tuple(arguments), folder, str(downloads))))


def _parsed(text: str) -> tuple[ModelSource, list[str]]:
    try:
        file, *arguments = [text] if user_path(text[:4000]).is_file() else shlex.split(text) or [""]
    except (ValueError, OSError) as error:
        raise BadInput(f"--script cannot be read: {error}. Quote it as a shell would.") from None
    if not user_path(file).is_file():
        raise BadInput(f'--script: {file} does not exist. Give "FILE.py ITS ARGUMENTS".')
    if file.endswith(".ipynb"):
        raise BadInput(f"{file} is a notebook. In it, call suite.run(script=FUNCTION).")
    return ModelSource("", str(user_path(file).absolute()), catalog="saved"), arguments


def default_contenders(watched: Watched, quick: bool) -> list[Contender]:
    """The script as it is and tuned, on each backend for Keras, and then its step in each."""
    own = watched.script.implementation
    backends = [n for n in BUILT_IN if implementation(n).api == implementation(own).api]
    others = [name for name in backends if name != own and not missing(implementation(name))]
    whole = [(own, False), *([] if quick else [(own, True)]), *((name, False) for name in others)]
    scripts = [Contender(name, tuned, {"script": True}, role=YOUR_SCRIPT) for name, tuned in whole]
    names = dict.fromkeys([own, *DEFAULTS]) if watched.lifted.source else {}
    role = AS_WRITTEN if quick else AT_THEIR_BEST
    return scripts + [Contender(name, tuned=not quick, role=role) for name in names]


def samples_to_time(watched: Watched) -> int:
    script, lifted = watched.script, watched.lifted
    steps = math.ceil(_EPOCH_S / script.step_s)
    if 0 < (epoch_s := script.epoch_steps * script.step_s) <= _LONGEST_S:
        steps = script.epoch_steps * math.ceil(_SHORTEST_S / epoch_s)
    step_bytes = lifted.batch_size * sum(array[:1].nbytes for array in lifted.arrays.values())
    return lifted.batch_size * max(2, min(steps, _MOST_STEPS, _MOST_BYTES // (step_bytes or 1)))


def recorded_data(watched: Watched, samples: int) -> Dataset:
    """The recorded batches, repeated. A step that was not lifted gets only their number."""
    script, lifted = watched.script, watched.lifted
    arrays = lifted.arrays if lifted.source else {"x": np.zeros((1, 1), "float32")}
    rows = {name: array[np.arange(samples) % len(array)] for name, array in arrays.items()}
    data = cached(lambda folder: save_as_they_are(folder, "its own data", {"train": rows}))
    code = Path(script.source.path).read_bytes() if script.source.path else b""
    # Its values are drawn or shuffled anew in each run.
    digest = hashlib.sha256(code + ascii((script.arguments, data.shape)).encode()).hexdigest()
    return replace(data, structure=lifted.structure, sha256=digest)


def lifted_settings(settings: Settings, watched: Watched) -> Settings:
    """Return the flags that describe the lifted step."""
    lifted, api = watched.lifted, implementation(watched.script.implementation).api
    model = {f"{api}_model": lifted.source, "port": True, "loss": "model"}
    facts = {"batch_size": lifted.batch_size, "precision": lifted.precision}
    return settings.replace(script=None, samples=None, device=watched.device, **model, **facts)
