"""Train, compare and serve classifiers on a drifting stream."""
