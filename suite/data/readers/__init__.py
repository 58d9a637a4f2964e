"""Readers know formats and layouts. Each gives a `Part` for every file or folder of a split."""
