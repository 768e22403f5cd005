"""Finds the cause of a confirmed repro by experiment.

`evidence.py` changes how the repro is run, and `conclusion.py` puts the blame from the results. `trigger.py` then
changes the repro itself, to find what about its nodes makes them fail. `placement/` does that for nodes that the
provider leaves to the CPU provider.
"""
