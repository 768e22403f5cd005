"""Tells a wrong result from rounding and randomness.

`triage.py` decides about one suspicious difference of a whole model. It uses `search.py` and `scan.py` to find a slice
that is wrong on its own, and `wrong_slice.py` and `false_positives.py` to judge such a slice.
"""
