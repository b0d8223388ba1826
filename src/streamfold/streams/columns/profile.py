"""What one column holds, judged from its first values."""

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.blocks import Coded
from streamfold.streams.columns.names import canonical
from streamfold.streams.columns.packed_rows import take_coded
from streamfold.streams.columns.table import NO_VALUES, Kind, Table, shown

# Up to this many distinct values are plainly categories.
_FEW = 20
_TIMESTAMP = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?\b|\d{4}-\d\d-\d\dT|\d\d?([-/.]) ?\d\d?\2 ?(\d{4}|\d\d)\b"
    r"|\d\d?:\d\d\b|\d{8}T\d{4}"
    r"|(\w{3,9},? )?(\d\d?[- ][^\W\d]{3,9}\.?[- ]|[^\W\d]{3,9}\.? \d\d?,? )(\d{4}|\d\d$)"
)
_AMOUNT = re.compile(r"[-(]?(?:[$€£¥₹]|[A-Z]{3} )? ?-?\d[\d.,' ]*(?: ?[%$€£¥₹)-]| [^\W\d]{1,3})?")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|index))$|[a-z]I[dD]$")
_TIME_NAME = re.compile(r"(?i)time|date|created|updated|(^|_)(ts|at)$")
# Unix time in four units, a spreadsheet's day numbers, and dates such as 20240131.
_TIMES = [*((1e9 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)), (3e4, 6e4), (1.9e7, 2.1e7)]


class ColumnType(NamedTuple):
    """A column's kind and a warning, or no kind and the reason that it is left out."""

    kind: Kind | None
    note: str | None = None


class Profile:
    def __init__(self, table: Table, name: str, rows: Longs, numbers: Floats) -> None:
        """`numbers` is the column read as numbers, in these rows."""
        self._table, self._name, self._rows = table, name, rows
        self._is_word: Flags = np.isinf(numbers)
        self._numbers = numbers[np.isfinite(numbers)]
        self._words = int(self._is_word.sum())
        self._count = len(self._numbers) + self._words

    def column_type(self) -> ColumnType:
        if np.isin(self._table.compound(self._name), self._rows).sum() > self._count:
            return ColumnType(None, "holds lists")
        declared = self._table.declared.get(self._name)
        if declared == Kind.NOMINAL:
            return ColumnType(Kind.NOMINAL)
        if declared == Kind.NUMERIC:
            return ColumnType(Kind.NUMERIC, self._numeric_warning())
        if not self._count:
            return ColumnType(Kind.NOMINAL) if self._names.names else ColumnType(None, NO_VALUES)
        if not self.holds_numbers():
            return self._word_type()
        if self._table.quoted(self._name)[self._rows].sum() > self._count / 2:
            return self._quoted_type()
        return ColumnType(Kind.NUMERIC, self._numeric_warning())

    def holds_numbers(self) -> bool:
        """Whether the words in the column, if any, are errors among numbers."""
        if self._words >= len(self._numbers):
            return False
        if self._words <= max(1, self._count / 20):
            return True
        # Allow more errors if the numbers vary widely, or if the format types them as numbers.
        quoted = self._table.quoted(self._name)[self._rows]
        typed = quoted.any() and quoted.sum() < self._count / 2
        measured = not self._whole or self._distinct > min(_FEW, len(self._numbers) / 2)
        return bool((typed or measured) and self._words <= max(2, self._count / 8))

    def keeps_na(self) -> bool:
        """Whether NA would be one more among two-letter codes."""
        if self._name in self._table.keeps_na:
            return True
        names = self._names.names
        codes = sum(len(name) == 2 and name.isalpha() and name.isupper() for name in names)
        return codes >= max(2, 0.9 * len(names))

    def check_target(self) -> str | None:
        """Refuse a target that is not classes. Return a warning if it is doubtful."""
        names, declared = self._names.names, self._table.declared.get(self._name) == Kind.NOMINAL
        mostly_distinct = len(names) > max(_FEW, self._count / 2)
        if self.holds_numbers() and not declared:
            scattered = self._distinct > 100 and np.ptp(self._numbers) > 2 * self._distinct
            fractional = not self._whole and self._distinct > min(_FEW, max(4, self._count / 2))
            if fractional or scattered or mostly_distinct:
                raise self._refused_target("looks continuous, and Streamfold predicts classes")
        if len(names) > limits.CLASSES:
            raise self._refused_target(f"has more than {limits.CLASSES:,} classes")
        if mostly_distinct and len(names) > 0.8 * self._count and not declared:
            raise self._refused_target("looks like ids or free text, not classes")
        if len({name.casefold() for name in names}) < len(names):
            return "has classes that differ only in case; they are kept apart"
        return None

    def _refused_target(self, why: str) -> StreamfoldError:
        names = self._names.names
        return StreamfoldError(
            f"The target {shown(self._name)} {why}: it has {len(names):,} different values in "
            f"{self._count:,} rows, such as {', '.join(map(shown, names[:3]))}. Choose another "
            "column with --target, or, if these are classes, name it with --nominal too."
        )

    @cached_property
    def _names(self) -> Coded:
        return canonical(take_coded(self._table.texts(self._name), self._rows), keeps_na=False)

    @property
    def _first_word(self) -> int:
        return int(self._rows[self._is_word.argmax()])

    @cached_property
    def _distinct(self) -> int:
        return len(np.unique(self._numbers))

    @cached_property
    def _whole(self) -> bool:
        # A stray fraction, as from a broken record, does not count.
        return bool((self._numbers % 1 != 0).sum() <= len(self._numbers) / 50)

    def _numeric_warning(self) -> str | None:
        numbers = self._numbers
        steps = np.diff(numbers)
        if len(numbers) >= 5:
            lowest, highest = numbers.min(), numbers.max()
            signs = [
                bool(_TIME_NAME.search(self._name)),
                lowest < highest and (steps >= 0).mean() > 0.9,
                any(low <= lowest and highest < high for low, high in _TIMES),
            ]
            if np.count_nonzero(signs) >= 2:
                return "looks like a timestamp, but is used as a number; --ignore leaves it out"
        counts_up = len(numbers) >= 10 and (steps > 0).all()
        if _ID_NAME.search(self._name) or (counts_up and self._whole):
            return "looks like an id, but is used as a number; --ignore leaves it out"
        return None

    def _quoted_type(self) -> ColumnType:
        if self._whole:
            repeats = self._distinct <= max(_FEW, self._count / 2)
        else:
            repeats = self._distinct <= min(_FEW, self._count / 10)
        if repeats:
            return ColumnType(
                Kind.NOMINAL, "holds numbers as strings, used as categories; see --numeric"
            )
        if self._whole and _ID_NAME.search(self._name):
            return ColumnType(None, "looks like an id; --nominal keeps it")
        return ColumnType(Kind.NUMERIC, "holds numbers as strings, used as numbers; see --nominal")

    def _word_type(self) -> ColumnType:
        names = self._names.names
        if sum(bool(_TIMESTAMP.match(name)) for name in names) > 0.8 * len(names):
            return ColumnType(None, "looks like a timestamp; --nominal keeps it")
        amounts = [name for name in names if _AMOUNT.fullmatch(name)]
        varied = len(names) > min(_FEW, self._count / 2)
        if varied and len(amounts) > 0.9 * len(names) and self._words > 1:
            raise self._ambiguous("Write plain numbers, with no unit or separator")
        enough = self._count >= (2 if _ID_NAME.search(self._name) else 30)
        if enough and len(names) > 0.8 * self._count:
            if sum(name.count(" ") for name in names) > 2 * len(names):
                return ColumnType(None, "looks like free text; --text uses its words")
            return ColumnType(None, "looks like an id; --nominal keeps it")
        if len(self._numbers) <= self._words:
            return ColumnType(Kind.NOMINAL)
        if self._distinct > _FEW:
            raise self._ambiguous("Name it with --numeric to have such rows rejected")
        word = shown(self._table.text(self._name, self._first_word))
        return ColumnType(Kind.NOMINAL, f"has {word} among numbers, so is used as categories")

    def _ambiguous(self, cure: str) -> StreamfoldError:
        table, row = self._table, self._first_word
        place = f"record {row + 1}" if table.lines is None else f"line {table.lines[row]}"
        return StreamfoldError(
            f"The column {shown(self._name)} seems to hold numbers, but {self._words:,} of its "
            f"first {self._count:,} values are not, such as {shown(table.text(self._name, row))} "
            f"in {place}. {cure}, or name it with --nominal or --ignore."
        )
