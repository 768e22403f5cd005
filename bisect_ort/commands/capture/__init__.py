"""`bisect-ort capture`: saves the sessions that fail inside the user's own program."""
