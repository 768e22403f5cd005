"""Tells a wrong result from rounding and randomness."""
