"""Turns flags into a Plan: the settings, workload, contenders and device of one run."""
