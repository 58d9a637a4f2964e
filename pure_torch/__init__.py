"""A plain PyTorch training loop, with all data preloaded to the device."""
