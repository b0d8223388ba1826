import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.cluster.fixtures"]

# No deadline, because the first example may have to compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests that need a broker or Flink go in two halves, one for each worker."""
    if not os.environ.get("STREAMFOLD_LONG"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    for item in items:
        if item.get_closest_marker("cluster") or "kafka" in item.fixturenames:
            half = "commands" if "operators" not in item.path.parts else "job"
            item.add_marker(pytest.mark.xdist_group(half))
