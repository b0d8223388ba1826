"""Derived features, and the SPEC that names one, such as `mean:of=amount,by=customer,over=30d`."""

import re
from collections.abc import Sequence
from typing import Literal, cast

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.schemas.durations import is_duration, milliseconds
from streamfold.schemas.spec import spec_name, spec_settings, suggestion

Statistic = Literal[
    "count",
    "sum",
    "mean",
    "deviation",
    "ratio",
    "distinct",
    "label-rate",
    "label-streak",
    "since-last",
    "hour",
    "weekday",
]

NO_KEY = 0  # in place of the hash of a missing value
OF_NUMBERS = ("sum", "mean", "deviation", "ratio")
OF_LABELS = ("label-rate", "label-streak")
# The keys that each statistic's SPEC must have.
_KEYS: dict[str, tuple[str, ...]] = {
    "count": ("by", "over"),
    **dict.fromkeys((*OF_NUMBERS, "distinct"), ("of", "by", "over")),
    "label-rate": ("by", "over"),
    "label-streak": ("by",),
    "since-last": ("by",),
}
_LONGEST = 10**14


class Derived(msgspec.Struct, frozen=True, omit_defaults=True):
    """A number from the history of a sample's entity or, with no `by`, a category of its time."""

    statistic: Statistic
    by: tuple[str, ...] = ()  # the columns that together name the entity
    of: str | None = None
    over: int = 0  # the time constant of the decay, in milliseconds or in samples
    in_samples: bool = False
    label: str | None = None  # the class of a label rate or streak; by default, the positive one

    @property
    def name(self) -> str:
        """The SPEC that asks for this feature."""
        over = str(self.over) if self.in_samples else _duration_text(self.over)
        settings = {
            "of": self.of,
            "class": self.label,
            "by": ",".join(self.by),
            "over": over if self.over else None,
        }
        parts = [
            f"{key}=({value})" if re.search("[,()]", value) else f"{key}={value}"
            for key, value in settings.items()
            if value
        ]
        return f"{self.statistic}:{','.join(parts)}".rstrip(":")

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The columns whose values it tells apart."""
        return (*self.by, self.of) if self.statistic == "distinct" and self.of else self.by


def parse_feature(spec: str) -> Derived:
    """Read the SPEC of a `--feature`.

    >>> parse_feature("count:by=(card, shop),over=90m").name
    'count:by=(card,shop),over=90m'
    """
    statistic = spec_name(spec, _KEYS, "derived feature")
    settings, required = spec_settings(spec), _KEYS[statistic]
    allowed = (*required, "class") if statistic in OF_LABELS else required
    for key in settings:
        if key not in allowed:
            raise StreamfoldError(
                f"In {spec!r}: there is no option {key!r}.{suggestion(key, allowed)} "
                f"Options: {', '.join(allowed)}."
            )
    for key in required:
        if not settings.get(key):
            raise StreamfoldError(f"In {spec!r}: {statistic} needs {key}=.")
    over = settings.get("over")
    return Derived(
        cast(Statistic, statistic),
        by=tuple(sorted({name.strip() for name in settings["by"].split(",")})),
        of=settings.get("of"),
        over=0 if over is None else _time_constant(over, spec),
        in_samples=over is not None and over.isdecimal(),
        label=settings.get("class") or None,
    )


def derived_lines(features: Sequence[Derived]) -> list[str]:
    """Describe the features for a person: one line for each entity, with its time scales."""
    lines = []
    for by in dict.fromkeys(feature.by for feature in features):
        own = [feature for feature in features if feature.by == by]
        line = f"derived from {' and '.join(by) or 'the time'} ({len(own)}): "
        line += ", ".join(dict.fromkeys(feature.statistic for feature in own))
        scales = (
            f"{feature.over:,} samples" if feature.in_samples else _duration_text(feature.over)
            for feature in own
            if feature.over
        )
        over = ", ".join(dict.fromkeys(scales))
        lines.append(f"{line}; over {over}" if over else line)
    return lines


def _time_constant(text: str, spec: str) -> int:
    if re.fullmatch("[0-9]{1,15}", text) or is_duration(text):
        over = int(text) if text.isdecimal() else milliseconds(text)
        if 0 < over <= _LONGEST:
            return over
    raise StreamfoldError(
        f"In {spec!r}: over must be a duration above 0, such as 30d, or a number of samples, "
        f"not {text!r}."
    )


def _duration_text(over: int) -> str:
    for unit in "dhms":
        if over % milliseconds(f"1{unit}") == 0:
            return f"{over // milliseconds(f'1{unit}')}{unit}"
    return f"{over / 1000}s"
