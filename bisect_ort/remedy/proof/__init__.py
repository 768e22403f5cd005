"""Proves a change where it is made: the old nodes are evaluated beside the new ones, and those run on the target.

A check of the whole model cannot tell a wrong rewrite from drift, sees only the values and sizes that it tried, and
compares nothing if the reference cannot run the original. `prove.py` has the order of the work.
"""
