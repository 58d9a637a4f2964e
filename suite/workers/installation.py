"""Jobs that describe an interpreter's packages without importing them, which takes seconds."""

import importlib.util
import os
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from suite.workers.events import Emit

#: Variables that can change what a framework computes.
_PREFIXES = (
    *("CUBLAS", "CUDA", "CUDNN", "DNNL", "JAX", "KERAS", "LD_", "MKL", "NVIDIA", "OMP"),
    *("ONEDNN", "PYTORCH", "TF_", "TORCH", "XLA"),
)


@dataclass(frozen=True)
class DescribeInstallation:
    """Answers with a text that changes whenever a package is installed, upgraded or rebuilt."""

    packages: tuple[str, ...]

    def run(self, emit: Emit) -> str:
        files = [Path(sys.executable), Path(sys.orig_argv[1])]
        files += [path for folder in sys.path for path in sorted(Path(folder).glob("*-info"))]
        for name in (*self.packages, "sitecustomize", "usercustomize"):
            spec = importlib.util.find_spec(name)
            files += [Path(spec.origin)] if spec and spec.origin else []
        stamps = [(str(path), path.stat().st_mtime_ns) for path in files if path.exists()]
        variables = sorted(item for item in os.environ.items() if item[0].startswith(_PREFIXES))
        return ascii((sys.version, stamps, variables))


@dataclass(frozen=True)
class ListVersions:
    packages: tuple[str, ...]

    def run(self, emit: Emit) -> dict[str, str]:
        versions = {"Python": "{}.{}".format(*sys.version_info)}
        for name in (*self.packages, "numpy"):
            # TensorFlow is published under several names.
            known = (
                each for variant in (name, f"{name}-cpu") for each in distributions(name=variant)
            )
            versions[name] = next((each.version for each in known), "missing")
        return versions
