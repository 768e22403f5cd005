"""What honest rounding could do to a slice, and how far beyond that a result is."""
