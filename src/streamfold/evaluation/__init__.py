"""Validation schemes, metrics and tests of significance."""
