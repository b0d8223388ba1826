"""Ranking models, and testing their differences."""
