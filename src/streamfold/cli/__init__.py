"""The streamfold command."""
