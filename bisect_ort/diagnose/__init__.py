"""Experiments on a confirmed repro, and the cause that they point to."""
