"""Process-wide settings, which are torch's."""

from suite.frameworks.torch.runtime import RUNTIME, set_up_torch

__all__ = ["RUNTIME", "apply_settings"]

apply_settings = set_up_torch
