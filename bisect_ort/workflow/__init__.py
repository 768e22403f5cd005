"""The order of the work, which is in `run.py`, and its steps."""
