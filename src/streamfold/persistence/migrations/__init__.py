"""Functions that bring the state of an earlier release to today's form."""
