"""Writes the stand-alone training script of a tuned contender, for users to take home."""
