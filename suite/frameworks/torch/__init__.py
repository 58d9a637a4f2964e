"""What the two torch-based implementations have in common."""
