"""Decides whether rounding explains a difference between two results.

`limits.py` has the rule, which every caller shares. `allowances.py` applies it to results that other kernels computed:
a provider's, or those in test data. `agreement.py` applies it to the proof of a change, with stricter limits.
"""
