"""Searches and passes. They see only a predicate."""
