"""What went wrong: error texts, signatures, and the comparison of numbers."""
