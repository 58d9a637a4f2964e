from suite.frameworks.torch.tensors import channels_last

__all__ = ["channels_last"]
