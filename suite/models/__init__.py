"""Model files, their shapes and their initial weights."""
