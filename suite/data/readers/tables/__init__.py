"""Reads tables. Every format becomes a `Table`, and `reading.py` turns that into samples."""
