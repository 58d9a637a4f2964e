"""Results on disk: loading and saving them, and choosing and locking the folder of a run."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from suite.cache import cache_folder
from suite.errors import BadInput, StorageError
from suite.results.migration import migrate
from suite.results.schema import FORMAT_VERSION, Document, Results
from suite.results.sharing import shareable
from suite.results.study import Study
from suite.storage import write_text, writing

RUN_FILE, STUDY_FILE, PAGE_FILE = "results.json", "study.json", "report.html"
DEFAULT_ROOT = Path("epochbench-results")


def find(folder: Path) -> Path | None:
    """Return the results file in `folder`, if there is one."""
    return next((folder / n for n in (RUN_FILE, STUDY_FILE) if (folder / n).exists()), None)


def load(path: Path) -> Results | Study:
    """Read and validate a results file, given its path or its folder."""
    if not path.is_file():
        found = find(path.parent if path.name == RUN_FILE else path)
        if found is None:
            raise BadInput(
                f"There are no results at {path}. Give a run's folder or its {RUN_FILE}."
            )
        path = found
    remedy = "Restore it from a copy, or repeat the run."
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is damaged or is not JSON ({error}). {remedy}") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise BadInput(f"{path} has no format_version, so epochbench did not write it. {remedy}")
    if version > FORMAT_VERSION:
        raise BadInput(
            f"{path} has results format {version}, which is newer than this release's "
            f"{FORMAT_VERSION}. Upgrade epochbench to read it."
        )
    # Whatever the migration cannot read is damaged, and validation says where.
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        migrate(content)
    try:
        document = (Study if "kind" in content else Results).model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise BadInput(f"{path} is damaged ({place}: {problem['msg']}). {remedy}") from None
    if not all(map(_is_consistent, document.all_runs().values())):
        raise BadInput(f"{path} is damaged (contenders or trials are missing). {remedy}")
    return document


def _is_consistent(run: Results) -> bool:
    names = {contender.name for contender in run.contenders}
    return (
        bool(names)
        and all(contender.trials for contender in run.contenders if contender.epoch_s)
        and all(t.profile.is_valid for c in run.contenders for t in c.trials if t.profile)
        and all({pair.a, pair.b} <= names for pair in run.comparisons)
    )


def as_json(document: Document) -> str:
    return json.dumps(document.model_dump(), indent=1) + "\n"


def save(document: Document, folder: Path) -> None:
    """Write the shareable copy to the folder, and the flags that it hides to the cache."""
    shown = shareable(document)
    if hidden := {key: value for key, value in document.flags.items() if shown.flags[key] != value}:
        with contextlib.suppress(StorageError):  # Resuming will then ask for them.
            write_text(_flags_file(document), json.dumps(hidden))
    write_text(folder / (STUDY_FILE if isinstance(document, Study) else RUN_FILE), as_json(shown))


def hidden_flags(document: Document) -> dict[str, Any]:
    """Return the flags that `save` hid, or none if the results were made with another cache."""
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(_flags_file(document).read_text())) if document.id else {}
    return {}


def _flags_file(document: Document) -> Path:
    return cache_folder() / "flags" / f"{document.id}.json"


def save_page(html: str, folder: Path) -> None:
    if _holds_foreign_page(folder):
        raise StorageError(
            f"{folder / PAGE_FILE} appeared during the run, and is left as it is. The results are "
            f"saved, and `epochbench report {folder} --html FILE` writes their page."
        )
    write_text(folder / PAGE_FILE, signed(html))


def signed(html: str) -> str:
    """Append a digest to a page, by which a later run knows that it may replace the page."""
    return f"{html}\n" + _signature(f"{html}\n".encode()).decode()


def _signature(content: bytes) -> bytes:
    return f"<!-- epochbench {hashlib.sha256(content).hexdigest()} -->\n".encode()


def _holds_foreign_page(folder: Path) -> bool:
    """Return whether something other than an unedited page of ours is in the page's place."""
    if not (page := folder / PAGE_FILE).is_file():
        return page.is_dir()
    content = page.read_bytes()
    length = len(_signature(b""))
    return content[-length:] != _signature(content[:-length])


def choose_folder(out: Path | None, resume: bool, command: str, root: Path = DEFAULT_ROOT) -> Path:
    """Return the folder to write to. A bad one is refused here, before any work is done."""
    if out is None and resume:
        earlier = [path for path in sorted(root.glob(f"*-{command}")) if find(path)]
        if not earlier:
            raise BadInput(f"{root} has nothing to resume. Name the folder with --out.")
        out = earlier[-1]
    if out is None:
        while (folder := root / f"{datetime.now():%Y%m%d-%H%M%S}-{command}").exists():
            time.sleep(0.2)
        return folder
    if any(path.is_file() for path in (out, *out.parents)):
        raise BadInput(f"--out {out} is a file, or inside one. Give a folder.")
    if resume and not find(out):
        raise BadInput(
            f"{out} has nothing to resume. Check --out, or leave out --resume to start a new run."
        )
    _refuse_overwriting(out, resume)
    if _holds_foreign_page(out):
        raise BadInput(
            f"{out / PAGE_FILE} would be replaced, and is not a page as epochbench left it. Move "
            "it away, or choose another --out."
        )
    return out


@contextlib.contextmanager
def locked_folder(folder: Path, resume: bool) -> Iterator[None]:
    """Create the folder, and lock it against other runs."""
    lock = FileLock(folder / ".epochbench.lock", blocking=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise BadInput(
                f"Another run is writing to {folder}. Wait for it, or choose another --out."
            ) from None
    try:
        _refuse_overwriting(folder, resume)
        yield
    finally:
        lock.release()


def _refuse_overwriting(folder: Path, resume: bool) -> None:
    if not resume and find(folder):
        raise BadInput(
            f"{folder} already holds results. Add --resume to continue them, or choose "
            "another --out."
        )
