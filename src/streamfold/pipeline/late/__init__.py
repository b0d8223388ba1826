"""Joining samples with labels that come later."""
