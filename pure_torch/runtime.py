"""Process-wide settings, which are torch's."""

from suite.backends.torch.runtime import RUNTIME

__all__ = ["RUNTIME"]
