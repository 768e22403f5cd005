"""The reduction passes. Each is a function that proposes edits to a `Problem`, which tries them."""
