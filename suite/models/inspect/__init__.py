"""Traces the models that users build in their own code, and compares a torch and a Keras port.

Start reading at `inspection.py`. Wherever two things are compared, `a` is torch's and `b` is
Keras'. This package runs in workers only, with Keras on its torch backend.
"""
