"""File and wire formats, each read as tables."""
