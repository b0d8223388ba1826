"""Alerts about a stream and its models, from bounded state."""
