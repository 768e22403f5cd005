"""Runs cases, remembers what happened, and judges whether that is the failure being hunted."""
