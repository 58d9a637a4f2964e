"""Turns flags into a Plan: the checked settings, contenders and device of one run."""
