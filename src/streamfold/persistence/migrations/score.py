"""Brings the score step's state of version 1 to today's form."""

import numpy as np

from streamfold.schemas.arrays import Floats, State


def upgrade_score(state: State) -> State:
    """Comparisons between models start from nothing, since version 1 did not pair their losses."""
    models = {
        spec: {
            "folds": [_upgrade_fold(fold) for fold in model["folds"]],
            "pending_votes": model["waiting"],
            **{key: model[key] for key in ("drift_count", "drifts", "missed")},
        }
        for spec, model in state["models"].items()
    }
    return {"models": models, "comparisons": None, "monitors": {}}


def _upgrade_fold(fold: State) -> State:
    """Add the squared errors behind the Brier score.

    Those in the log are exact. Older ones are read from the ROC curves, which pool close
    probabilities, and the fading form starts from the mean of the log.
    """
    log, totals, sketch = dict(fold["log"]), dict(fold["totals"]), fold["digest"]
    probability, is_label = (log["keys"] >> 1).view(np.float64), log["keys"] & 1
    log["squared_error"] = ((probability - is_label) ** 2).sum(axis=0)
    curves = np.split(sketch["vertices"], sketch["starts"][1:-1])
    absorbed = sum(map(_squared_error, curves))
    if len(log["keys"]) < len(totals["cumulative"]) - 1:
        # Some classes were not ranked, so their probabilities are gone.
        absorbed = log["squared_error"][:] = np.nan
    recent = log["squared_error"].sum() / max(1, len(log["loss"]))
    # The first eight columns count the samples.
    sums = {"cumulative": absorbed, "faded": recent * totals["faded"][:, :8].sum()}
    for form, total in sums.items():
        totals[form] = np.pad(totals[form], ((0, 0), (0, 1)))
        totals[form][0, -1] = total
    totals["segments"] = totals.pop("stretches")
    counts = {key: fold[key] for key in ("tested", "absorbed")}
    return counts | {"totals": totals, "sketch": sketch, "log": log}


def _squared_error(curve: Floats) -> float:
    probability, (true, false) = curve[1:, 0], np.diff(curve[:, 1:], axis=0).T
    return float(true @ (1 - probability) ** 2 + false @ probability**2)
