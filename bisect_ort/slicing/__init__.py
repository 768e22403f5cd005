"""Cuts a model into slices that can be run, and searches among them. A search sees only a predicate."""
