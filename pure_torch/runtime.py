"""Process-wide settings, which are torch's."""

from suite.frameworks.torch.runtime import RUNTIME

__all__ = ["RUNTIME"]
