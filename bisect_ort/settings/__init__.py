"""What a user can set, and the places where they set it."""
