"""Counts rejected records by reason, in bounded memory."""

import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from streamfold.schemas.arrays import State
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import RejectionGroup

_MOST_GROUPS = 50
_GROUPS_LISTED = 10
_EXAMPLES = 3
_LONGEST_TEXT = 200
_VALUE = re.compile(r"""(?<!\w)'[^']*('|$)|"[^"]*("|$)|-?\d[\d.,]*""")
_OTHERS = "other reasons"


class RejectionGroups:
    def __init__(self) -> None:
        self._groups: dict[tuple[str | None, str], RejectionGroup] = {}

    def add(self, rejections: Iterable[Rejection]) -> None:
        for rejection in rejections:
            reason = rejection.reason[:_LONGEST_TEXT]
            key = rejection.column and rejection.column[:_LONGEST_TEXT], _without_values(reason)
            if key not in self._groups:
                key = key if len(self._groups) < _MOST_GROUPS else (None, _OTHERS)
                blank = RejectionGroup(column=key[0], reason=key[1], count=0, examples=[])
                self._groups.setdefault(key, blank)
            group = self._groups[key]
            group.count += 1
            if len(group.examples) < _EXAMPLES:
                group.examples = [*group.examples, (place_of(rejection), reason)]

    def commonest(self) -> list[RejectionGroup]:
        groups = sorted(self._groups.values(), key=lambda group: -group.count)
        return [msgspec.structs.replace(group) for group in groups[:_GROUPS_LISTED]]

    def state(self) -> State:
        return {"groups": msgspec.to_builtins(list(self._groups.values()))}

    def restore(self, state: State) -> None:
        groups = msgspec.convert(state["groups"], list[RejectionGroup])
        self._groups = {(group.column, group.reason): group for group in groups}


def place_of(rejection: Rejection) -> str:
    found = ((part, getattr(rejection, part)) for part in ("topic", "partition", "offset", "line"))
    return ", ".join(f"{part} {value}" for part, value in found if value is not None)


@lru_cache(maxsize=256)
def _without_values(reason: str) -> str:
    return _VALUE.sub("…", reason)
