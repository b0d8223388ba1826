"""Classifiers that learn from a block of events at a time."""
