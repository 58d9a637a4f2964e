"""The one dataset preparation, in three steps.

`sources.py` has a reader turn the source into tables. `splits.py`, `labels.py`, `tasks.py`,
`features.py` and `inputs.py` decide what those mean, or ask the user. `convert.py` writes arrays.
"""
