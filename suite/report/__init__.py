"""Renders results for people. It measures and stores nothing."""
