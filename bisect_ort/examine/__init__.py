"""Asks whether a model does what is expected of it, and if not, where. `examine.py` is the way in."""
