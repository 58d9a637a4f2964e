"""Runs the user's own training loop as it is, and watches, times or speeds it up from outside."""
