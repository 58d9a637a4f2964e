"""What a framework's error on a GPU means, and what helps."""

import re

from suite.errors import Unavailable

#: Each framework, CUDA library and system has its own spelling.
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|resource_?exhausted|out.of.memory|not enough memory|(can't|cannot) allocate"
    r"|bad_alloc|alloc(ation)?_failed",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    return bool(_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def raise_unless_out_of_memory(framework: str, device: str, error: Exception) -> None:
    """Raises `Unavailable`, unless the GPU is merely full: it may be free again for a trial."""
    if not is_out_of_memory(error):
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"{framework} cannot compute on {device} ({cause}). Install a build that supports "
            "this GPU"
        ) from None


def torch_build_advice(build: str = "auto") -> str:
    """pip cannot choose among torch's builds. uv's `auto` takes the newest that the driver runs."""
    return (
        "To install a build of torch that suits this machine, run `python -m pip install uv`, and "
        f"then `python -m uv pip install --torch-backend={build} --reinstall-package torch "
        "--reinstall-package torchvision torch torchvision`."
    )
