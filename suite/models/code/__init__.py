"""Loads the models that code builds: the user's own, and standard ones given by name."""
