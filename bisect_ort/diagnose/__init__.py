"""Experiments on the finished repro."""
