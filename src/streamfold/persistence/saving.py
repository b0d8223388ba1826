"""Saving a job's models, on either engine."""

from collections.abc import Callable
from pathlib import Path

from streamfold.persistence.model_file import Header, Memory, write_model
from streamfold.pipeline.plan import Plan, Unit
from streamfold.schemas.arrays import State


def save_models(
    folder: Path, plan: Plan, memory: Memory, state_of: Callable[[Unit], State]
) -> list[Path]:
    paths = []
    for model in plan.models:
        role = plan.kept_role(model.spec)
        header = Header(
            spec=model.spec,
            seed=plan.job.seed,
            positive=plan.job.positive,
            threshold=plan.job.threshold,
            schema=plan.schema,
            memory=memory,
        )
        members = (state_of(Unit(model.spec, role, member)) for member in range(model.units))
        paths.append(write_model(folder, header, members))
    return paths
