"""Writes a model's port for the other framework, as source code."""
