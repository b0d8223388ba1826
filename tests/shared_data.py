"""Public streams that may not be redistributed, read from a folder beside the checkout."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


def shared_stream(name):
    path = SHARED / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not in ../shared/data; it cannot be shipped with the project")
    return path
