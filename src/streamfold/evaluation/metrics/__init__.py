"""Metrics, and the statistics that they are computed from."""
