"""Metrics, and the statistics that they are computed from."""

from streamfold.evaluation.metrics import formulas as formulas
