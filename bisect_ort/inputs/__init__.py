"""The values that a model is fed: read from the user's files, or generated."""
