"""Where Streamfold keeps its own files."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Holds what can be made or fetched again: compiled kernels and jars."""
    return Path(os.environ.get("STREAMFOLD_CACHE") or platformdirs.user_cache_dir("streamfold"))


def state_folder() -> Path:
    """Holds what cannot: the local stack's topics, checkpoints and logs."""
    return Path(os.environ.get("STREAMFOLD_STATE") or platformdirs.user_state_dir("streamfold"))
