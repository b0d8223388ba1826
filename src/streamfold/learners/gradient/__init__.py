"""Learners fitted by stochastic gradient descent."""
