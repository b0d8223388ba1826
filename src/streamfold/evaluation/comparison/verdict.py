"""A report's findings, in plain words. Every claim rests on an interval that is always valid."""

from streamfold.evaluation.comparison.anytime import LEVEL
from streamfold.evaluation.comparison.baselines import Lead
from streamfold.evaluation.comparison.pairs import better_of
from streamfold.evaluation.metrics.wording import metric_words, score_text
from streamfold.schemas.reports import Report

_NAMES_SHOWN = 3
# A live job's first few labels may well come before their samples.
_FEWEST_UNMATCHED = 20


def verdict(report: Report, support: list[float], leads: dict[str, Lead]) -> str:
    """Say who leads, how surely, and whether that is any better than a baseline.

    `support` counts the tested samples of each class, and `leads` is the first model's.
    """
    tested = [name for name, samples in zip(report.classes, support, strict=True) if samples]
    if len(report.classes) == 1:
        finding = (
            f"Only one class, {report.classes[0]!r}, has been learnt, so the scores mean nothing."
        )
    elif len(tested) == 1:
        finding = f"Only one class, {tested[0]!r}, has been tested, so the scores mean nothing."
    elif report.models[report.ranking[0]].accuracy is None:
        finding = "No sample has been tested yet."
    else:
        finding = _finding(report, support, leads)
    counts = report.counts
    unmatched = counts.unmatched_labels + counts.waiting_labels
    if 2 * unmatched <= counts.labels or (unmatched < _FEWEST_UNMATCHED and not report.final):
        return finding
    return (
        f"Most labels match no sample ({unmatched:,} of {counts.labels:,}): check that they carry "
        f"the samples' ids (--label-id) and come in time (--label-time, --label-wait). {finding}"
    )


def notes(report: Report, leads: dict[str, dict[str, Lead]]) -> list[str]:
    """Name the baselines that other models do not beat, and what only a single look shows."""
    unbeaten = ((spec, _unbeaten(report, leads[spec])) for spec in report.ranking[1:])
    found = [f"{spec} {words}." for spec, words in unbeaten if words]
    for pair in report.comparisons:
        differ = not pair.too_little and pair.p_adjusted is not None and pair.p_adjusted < LEVEL
        if differ and better_of(pair) is None:
            found.append(
                f"If this report is your only look at the run, the {pair.test} test tells "
                f"{pair.a} from {pair.b} on {metric_words(pair.metric)} "
                f"(p = {pair.p_adjusted:.2g})."
            )
    return found


def listed(names: list[str]) -> str:
    if len(names) > _NAMES_SHOWN + 1:
        names = [*names[:_NAMES_SHOWN], f"{len(names) - _NAMES_SHOWN} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _finding(report: Report, support: list[float], leads: dict[str, Lead]) -> str:
    first, headline, unbeaten = (
        report.ranking[0],
        _headline(report, support),
        _unbeaten(report, leads),
    )
    on = _baseline_metric(report)
    if not on and report.ranked_by != "accuracy":
        on = " on accuracy"
    standing = unbeaten or f"beats both baselines{on}"
    if len(report.ranking) == 1:
        return f"{first} has {headline} {'but' if unbeaten else 'and'} {standing}."
    return f"{first} leads with {headline} {_certainty(report)}; it {standing}."


def _headline(report: Report, support: list[float]) -> str:
    """Give the first model's score in the ranking metric, and the scores that explain it."""
    model, metric = report.models[report.ranking[0]], report.ranked_by

    def scored(name: str) -> str:
        text, words = score_text(name, getattr(model, name)), metric_words(name)
        return f"{text} {words}" if text.endswith("%") else f"{words} {text}"

    if report.positive_is_rare:
        names = dict.fromkeys(("average_precision", "precision", "recall"))
        asides = [scored(n) for n in names if n != metric and getattr(model, n) is not None]
        share = support[report.classes.index(str(report.positive))] / sum(support)
        asides.append(f"{share:.2%} of samples are positive")
    elif metric != "accuracy":
        asides = [scored("accuracy")]
    elif len(report.ranking) == 1 and model.kappa is not None:
        asides = [scored("kappa"), str(model.kappa_band)]
    else:
        return scored(metric)
    return f"{scored(metric)} ({', '.join(asides)})"


def _certainty(report: Report) -> str:
    first, rivals = report.ranking[0], report.comparisons[: len(report.ranking) - 1]
    beaten = [pair.b for pair in rivals if better_of(pair) == first]
    better = [pair.b for pair in rivals if better_of(pair) == pair.b]
    close = [pair.b for pair in rivals if better_of(pair) is None]
    assert rivals[0].anytime is not None
    tested, on = rivals[0].anytime.metric, ""
    if tested != report.ranked_by:
        on = f" on {metric_words(tested)} (tested in place of {metric_words(report.ranked_by)})"
    again = " on that" if beaten and on else on
    doubts = [f"it is significantly worse than {listed(better)}{again}"] * bool(better)
    doubts += [f"its lead over {listed(close)} could be chance"] * bool(close)
    sure = f"and is significantly better than {listed(beaten)}{on}" if beaten else ""
    return " ".join(filter(None, [sure, "but " + ", and ".join(doubts) if doubts else ""]))


def _unbeaten(report: Report, leads: dict[str, Lead]) -> str:
    names = [name for name, lead in leads.items() if not lead.significant]
    if not names:
        return ""
    baselines = f"the {' or the '.join(names)} baseline"
    if any(leads[name].ahead for name in names):
        return f"does not beat {baselines} by more than chance could{_baseline_metric(report)}"
    return f"does not beat {baselines}{_baseline_metric(report)}"


def _baseline_metric(report: Report) -> str:
    return " on balanced accuracy" if report.positive_is_rare else ""
