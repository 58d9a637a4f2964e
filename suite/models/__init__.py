"""Everything about the model to train: its file or code, its inspection and its translation."""
