"""Learners that keep a window of labelled samples, and grow their trees on it again and again."""
