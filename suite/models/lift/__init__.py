"""Lifts the training step out of torch code, by watching it run. Start at `lifting.py`."""
