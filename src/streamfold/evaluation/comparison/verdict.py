"""A report's findings, in plain words."""

from streamfold.evaluation.comparison.pairs import LEVEL
from streamfold.schemas.reports import Comparison, ModelReport

_NAMES_SHOWN = 3


def verdict(
    ranking: list[str], metric: str, models: dict[str, ModelReport], comparisons: list[Comparison]
) -> str:
    """One sentence: who leads, how surely, and whether that is any better than a baseline."""
    leader = models[ranking[0]]
    if leader.accuracy is None:
        return "No sample has been tested yet."
    score = f"{leader.accuracy:.2%} accuracy"
    if leader.kappa is not None and (metric == "kappa" or len(ranking) == 1):
        score += f" (kappa {leader.kappa:.3f}, {leader.kappa_band})"
    unbeaten = _unbeaten(leader)
    standing = f"does not beat {unbeaten}" if unbeaten else "beats both baselines"
    if len(ranking) == 1:
        return f"{ranking[0]} has {score} {'but' if unbeaten else 'and'} {standing}."
    certainty = _certainty(comparisons[: len(ranking) - 1])
    return f"{ranking[0]} leads with {score} {certainty}; it {standing}."


def baseline_notes(ranking: list[str], models: dict[str, ModelReport]) -> list[str]:
    """Name the baselines that each model but the leader does not beat."""
    others = ((spec, _unbeaten(models[spec])) for spec in ranking[1:])
    return [f"{spec} does not beat {unbeaten}." for spec, unbeaten in others if unbeaten]


def listed(names: list[str]) -> str:
    if len(names) > _NAMES_SHOWN + 1:
        names = [*names[:_NAMES_SHOWN], f"{len(names) - _NAMES_SHOWN} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _certainty(rivals: list[Comparison]) -> str:
    beaten: dict[str, float] = {}
    close: dict[str, float] = {}
    unknown: dict[str, str | None] = {}
    for pair in rivals:
        if pair.too_little or pair.p_adjusted is None:
            unknown[pair.b] = pair.too_little
        elif pair.p_adjusted < LEVEL and (pair.difference or 0) > 0:
            beaten[pair.b] = pair.p_adjusted
        else:
            close[pair.b] = pair.p_adjusted
    doubts = []
    if close:
        doubts.append(f"its lead over {listed([*close])} could be chance ({_p(close, '≥')})")
    if unknown:
        reason = next(iter(unknown.values()))
        doubts.append(f"there is too little to tell it from {listed([*unknown])} ({reason})")
    sure = (
        f"and is significantly better than {listed([*beaten])} ({_p(beaten, '≤')})"
        if beaten
        else ""
    )
    return " ".join(filter(None, [sure, "but " + ", and ".join(doubts) if doubts else ""]))


def _p(p_values: dict[str, float], bound: str) -> str:
    p_value = (max if bound == "≤" else min)(p_values.values())
    if p_value < 0.001:
        return "p < 0.001"
    return f"p {bound if len(set(p_values.values())) > 1 else '='} {p_value:.2g}"


def _unbeaten(model: ModelReport) -> str:
    names = [name for name, beats in model.beats.items() if beats is False]
    return f"the {' or the '.join(names)} baseline" if names else ""
