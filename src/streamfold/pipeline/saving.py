"""Saving a job's models, on either engine."""

from collections.abc import Callable
from pathlib import Path

from streamfold.pipeline.plan import Plan, Unit
from streamfold.pipeline.saved import Header, Memory, write_model
from streamfold.schemas.arrays import State


def save_models(
    folder: Path, plan: Plan, memory: Memory, state_of: Callable[[Unit], State]
) -> list[Path]:
    """Save the learners that learnt from every label; of a model that has none, its first fold."""
    paths = []
    for model in plan.models:
        role = plan.serving_role if plan.roles_of(model.spec) > plan.serving_role else 0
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
