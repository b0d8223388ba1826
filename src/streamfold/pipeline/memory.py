"""A job's one memory budget, and its shares."""

import os
from collections.abc import Mapping
from pathlib import Path

from streamfold.errors import StreamfoldError
from streamfold.learners.catalog import Model
from streamfold.schemas.features import Shape
from streamfold.schemas.job import Job

_MEGABYTE = 1 << 20
# A container's limit, under each version of Linux's control groups.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_budget() -> int:
    """Return the default budget in megabytes: half of this machine's or container's memory."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in filter(Path.exists, map(Path, _CONTAINER_LIMITS)):
        if (limit := path.read_text().strip()).isdigit():
            total = min(total, int(limit))
    return total // 2 // _MEGABYTE


class Budget:
    """The shares of a job's memory, in bytes.

    Samples that wait get a quarter, and entity history a quarter if the job has any. The learners
    get the rest: each the least that it needs, and an equal part of what is then left.
    """

    def __init__(self, job: Job, shape: Shape, copies: Mapping[Model, int]) -> None:
        """`copies` says in how many roles each model runs."""
        total = round((job.memory or machine_budget()) * _MEGABYTE)
        self.waiting = total // 4
        self.history = total // 4 if job.entities or job.features else 0
        learners = total - self.waiting - self.history
        least = {model: model.least_memory(shape) for model in copies}
        units = {model: model.units * roles for model, roles in copies.items()}
        needed = sum(least[model] * units[model] for model in copies)
        if needed > learners:
            sums = " + ".join(
                f"{units[model]:,} × {_shown(least[model])} for {model.spec}" for model in copies
            )
            raise StreamfoldError(
                f"The learners need at least {_shown(needed)} ({sums}), and have "
                f"{_shown(learners)} of the job's {_shown(total)}. Use fewer members or folds, "
                "or raise `memory`."
            )
        spare = (learners - needed) // sum(units.values())
        self.per_unit = {model.spec: least[model] + spare for model in copies}


def _shown(size: int) -> str:
    return f"{size / _MEGABYTE:,.{2 if size < 10 * _MEGABYTE else 0}f} MB"
