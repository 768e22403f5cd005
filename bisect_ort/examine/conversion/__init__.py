"""Compares a converted model with its original, to find and undo what the conversion broke."""
