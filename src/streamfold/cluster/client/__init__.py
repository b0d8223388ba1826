"""Submitting jobs to a cluster, and controlling them."""
