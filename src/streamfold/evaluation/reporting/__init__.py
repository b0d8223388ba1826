"""Building reports."""
