"""Stacking: unlike models, whose votes are combined by weights that are learnt online."""
