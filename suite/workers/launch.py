"""The script that starts a worker under any interpreter: `python launch.py JOB_FILE`."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class OwnPackages:
    """Finds epochbench's packages beside this file.

    Putting their folder on sys.path would, in a site-packages, bring the parent's frameworks too.
    """

    names: tuple[str, ...] = ("suite",)

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        root = str(Path(__file__).resolve().parents[2])
        return PathFinder.find_spec(name, [root]) if name in cls.names else None


# A DataLoader worker that is spawned, not forked, runs this file again under another name.
if __name__ in ("__main__", "__mp_main__"):
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    sys.meta_path.insert(0, OwnPackages)
    from suite.contract.registry import BUILT_IN

    OwnPackages.names += BUILT_IN

if __name__ == "__main__":
    from suite.workers.serve import serve

    serve(Path(sys.argv[1]))
