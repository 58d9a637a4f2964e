"""What an error from a GPU's first kernel means."""

from suite.errors import Unavailable


def raise_unless_out_of_memory(framework: str, device: str, error: Exception) -> None:
    """Raises `Unavailable`, unless the GPU is merely full: it may be free again for a trial."""
    if "out of memory" not in str(error).lower():
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"{framework} cannot compute on {device} ({cause}). Install a build that supports "
            "this GPU"
        ) from None
