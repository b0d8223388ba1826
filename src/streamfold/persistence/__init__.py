"""Saved models: their format, saving, loading and migrations."""
