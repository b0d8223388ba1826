"""What a job that resumes must have in common with the job that stored its state."""

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.pipeline.plan import Plan
from streamfold.schemas.arrays import State

# These keys give the state its meaning.
_FIXED_KEYS = (
    "target",
    "text",
    "id",
    "weight",
    "time",
    "missing",
    "unwrap",
    "seed",
    "positive",
    "window",
    "fading",
    "unlabelled",
    "label_time",
)
# Columns can be added to a job, but what has been learnt from one cannot be taken out.
_GROWING_KEYS = ("numeric", "nominal", "entities", "features", "only")
_SHRINKING_KEYS = ("ignore",)


def signature(plan: Plan) -> State:
    """What is stored with the state, for `check_resumes`."""
    job, wait = plan.job, plan.wait
    settings = {key: getattr(job, key) for key in _FIXED_KEYS + _GROWING_KEYS + _SHRINKING_KEYS}
    settings |= {
        "validation": [type(plan.scheme).__name__.lower(), plan.scheme],
        "source": job.source.rpartition("/")[2],
        "labels": job.labels and job.labels.rpartition("/")[2],
        # 7d and 168h are the same wait.
        "label_wait": wait.shown if wait and wait.by_id else None,
        "delay": wait.shown if wait and not wait.by_id else None,
    }
    roles = {spec: plan.roles_of(spec) for spec in job.models}
    return {"settings": msgspec.json.decode(msgspec.json.encode(settings)), "roles": roles}


def check_resumes(plan: Plan, stored: State) -> None:
    """Refuse state that the job does not fit, and name each key that has changed."""
    present = signature(plan)
    changes = [
        f"`{key}` (the state has {before!r}, and the job has {now!r})"
        for key, now in present["settings"].items()
        if not _fits(key, before := stored["settings"][key], now)
    ]
    if changes:
        raise StreamfoldError(
            f"The job cannot resume with another {' or '.join(changes)}. "
            "Change it back, or start anew with --fresh."
        )
    for spec, roles in present["roles"].items():
        if roles > stored["roles"].get(spec, roles):
            raise StreamfoldError(
                f"The job cannot resume with this `serve`, `predictions` or `save`: {spec!r} has "
                "so far learnt only inside its folds. Change it back, or start anew with --fresh."
            )


def _fits(key: str, before: list[str], now: list[str]) -> bool:
    if key == "only" and not (before and now):
        return not now
    if key in _GROWING_KEYS:
        return set(before) <= set(now)
    return set(before) >= set(now) if key in _SHRINKING_KEYS else before == now
