"""Derived features recomputed from the list of all earlier events, as the manual defines them."""

import math
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple


class Event(NamedTuple):
    sample: int
    time: int
    values: dict
    label: str


def recomputed(feature, event, earlier, labelled, positive):
    """`earlier` are the events before this one, and `labelled` those whose label is known."""
    if feature.statistic == "hour":
        return event.time // 3_600_000 % 24
    if feature.statistic == "weekday":
        return datetime.fromtimestamp(event.time / 1000, UTC).weekday()
    if any(event.values[name] is None for name in feature.by):
        return math.nan

    def same(other):
        return all(other.values[name] == event.values[name] for name in feature.by)

    def age(other):
        return event.sample - other.sample if feature.in_samples else event.time - other.time

    def weight(other):
        return math.exp(-age(other) / feature.over)

    def mean(pairs):
        total = sum(w for w, _ in pairs)
        return sum(w * x for w, x in pairs) / total if pairs else math.nan

    past = [other for other in earlier if same(other)]
    if feature.statistic == "since-last":
        return age(past[-1]) / (1 if feature.in_samples else 1000) if past else math.nan
    if feature.statistic == "count":
        return sum(map(weight, past))
    rated, known = feature.label or positive, [other for other in labelled if same(other)]
    if feature.statistic == "label-rate":
        return mean([(weight(other), other.label == rated) for other in known]) if known else 0
    if feature.statistic == "label-streak":
        run = list(takewhile(lambda other: other.label == rated, reversed(known)))
        return age(run[-1]) / (1 if feature.in_samples else 1000) if run else 0
    past = [other for other in past if other.values[feature.of] is not None]
    if feature.statistic == "distinct":
        return sum({other.values[feature.of]: weight(other) for other in past}.values())
    pairs = [(weight(other), other.values[feature.of]) for other in past]
    if feature.statistic == "sum":
        return sum(w * x for w, x in pairs)
    average = mean(pairs)
    if feature.statistic == "deviation":
        return math.sqrt(mean([(w, (x - average) ** 2) for w, x in pairs]))
    if feature.statistic == "ratio":
        value = event.values[feature.of]
        return math.nan if value is None or average == 0 else value / average
    return average
