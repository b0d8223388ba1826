"""What one column holds, judged from its first values."""

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamfold.errors import StreamfoldError
from streamfold.schemas import limits
from streamfold.schemas.arrays import Flags, Floats, Longs
from streamfold.schemas.blocks import Coded
from streamfold.streams.columns.names import MISSING_NAMES, merged_names, own_words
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
_ROW_NAME = re.compile(
    r"(?i)(row|line|record|rec|obs|sr|sl|s(?=.*n)|serial)?[\W_]*(n[or]|num(ber)?)?\.?|idx|index|level_0"
)
# What pandas calls an index that it has read back, or stored in Parquet.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")
# A code such as B-17, C85 or PC 17599.
_CODE = re.compile(r"[^\W\d].*\d|\d+[-/]\w")
_PADDED = re.compile(r"\0 *0\d+ *(?=\0)")
_REGIONS = {"emea", "apac", "latam", "amer", "apj", "anz", "mea", "eu", "europe", "asia"}
_ANSWERS = {"YES", "NO"}
FREE_TEXT = "looks like free text; --text uses its words"
_TIME_NAME = re.compile(r"(?i)time|date|created|updated|(^|_)(ts|at)$")
# Unix time in four units, a spreadsheet's day numbers, and dates such as 20240131.
_TIMES = [*((1e9 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)), (3e4, 6e4), (1.9e7, 2.1e7)]


class ColumnType(NamedTuple):
    """A column's kind and a warning, or no kind and the reason that it is left out."""

    kind: Kind | None
    note: str | None = None
    # How many numbers each row holds, if it holds a list.
    length: int = 0
    # The error to raise, if the user must settle the type.
    refusal: str | None = None


def is_free_text(names: list[str], count: int) -> bool:
    """Tell whether the distinct `names` among `count` values are sentences."""
    spaces = sum(name.count(" ") for name in names)
    return count >= 30 and len(names) > 0.8 * count and spaces > 2 * len(names)


class Profile:
    def __init__(
        self, table: Table, name: str, rows: Longs, numbers: Floats, missing: tuple[str, ...]
    ) -> None:
        """`numbers` is the column read as numbers, in these rows."""
        self._table, self._name, self._rows = table, name, rows
        self._own_words = own_words(missing)
        self._is_word: Flags = np.isinf(numbers)
        self._numbers = numbers[np.isfinite(numbers)]
        self._words = int(self._is_word.sum())
        self._count = len(self._numbers) + self._words

    def column_type(self) -> ColumnType:
        if self._name in self._table.index or _INDEX_NAME.fullmatch(self._name):
            return ColumnType(None, "is an index, or has no name; --numeric or --nominal keeps it")
        if self._holds_lists:
            if length := self.vector_length():
                return ColumnType(Kind.NUMERIC, length=length)
            return ColumnType(None, "holds lists, and not of equally many numbers")
        declared = self._table.declared.get(self._name)
        if declared == Kind.NOMINAL:
            return ColumnType(Kind.NOMINAL)
        if declared == Kind.NUMERIC:
            return self._number_type()
        if not self._count:
            return ColumnType(Kind.NOMINAL) if self._names.names else ColumnType(None, NO_VALUES)
        if not self.holds_numbers():
            return self._word_type()
        if self._table.quoted(self._name)[self._rows].sum() > self._count / 2:
            return self._quoted_type()
        return self._number_type()

    def vector_length(self) -> int:
        """The length of the column's lists of numbers, or 0 if it does not hold such lists."""
        if not self._holds_lists:
            return 0
        return self._table.number_lists(self._name).usual_length(self._rows)

    def holds_numbers(self) -> bool:
        """Whether the column holds quantities, so that any words in it are errors."""
        if self._words >= len(self._numbers) or self._is_padded:
            return False
        if self._words <= max(1, self._count / 20):
            return True
        # Allow more errors if the numbers vary widely, or if the format types them as numbers.
        quoted = self._table.quoted(self._name)[self._rows]
        typed = quoted.any() and quoted.sum() < self._count / 2
        measured = not self._whole or self._distinct > min(_FEW, len(self._numbers) / 2)
        return bool((typed or measured) and self._words <= max(2, self._count / 8))

    def kept_words(self, is_target: bool) -> set[str]:
        """List the usual words for a missing value that are names in this column."""
        kept = set(self._table.keeps.get(self._name, ()))
        names = self._names.names
        # A class such as HIGH says less about NA than a category does: no label is the likelier.
        longest = 2 if is_target else 5
        codes = sum(
            2 <= len(name) <= longest and name.isalpha() and name.isupper() for name in names
        )
        if codes >= max(2, 0.9 * len(names)) and not _ANSWERS.issubset(names):
            kept.add("na")
        if not _REGIONS.isdisjoint(map(str.lower, names)):
            kept.add("na")
        return kept - self._own_words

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
        texts = take_coded(self._table.texts(self._name), self._rows)
        return merged_names(texts, MISSING_NAMES | self._own_words)

    @cached_property
    def _holds_lists(self) -> bool:
        compound = self._table.compound(self._name)
        return len(compound) > 0 and bool(np.isin(compound, self._rows).sum() > self._count)

    @cached_property
    def _is_padded(self) -> bool:
        """Whether the numbers are codes with leading zeros, such as 0042. One may be a slip."""
        if not self._whole:
            return False
        texts = map(self._table.strings(self._name).to_list().__getitem__, self._rows.tolist())
        return len(_PADDED.findall("\0".join(["", *filter(None, texts), ""]))) > max(
            1, self._count / 100
        )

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

    def _number_type(self) -> ColumnType:
        if self._numbers_rows():
            return ColumnType(None, "numbers the rows; --numeric keeps it")
        return ColumnType(Kind.NUMERIC, self._numeric_warning())

    def _numbers_rows(self) -> bool:
        """Whether the name says that this is an id or a row number, and the values agree."""
        if self._count < 30 or not self._whole or self._distinct < len(self._numbers):
            return False
        # column1 is the first column of a file with no header.
        if self._name == "column1" or _ROW_NAME.fullmatch(self._name):
            return self._name != "column1" or bool(np.ptp(self._numbers) < 2 * self._count)
        # A price index is no id.
        return bool(_ID_NAME.search(self._name)) and not self._name.lower().endswith("index")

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
        words = take_coded(self._names, np.flatnonzero(self._is_word)).names
        has_codes = self._whole and sum(bool(_CODE.match(word)) for word in words) > len(words) / 2
        mostly_numbers = len(self._numbers) > self._words
        amounts = [name for name in names if _AMOUNT.fullmatch(name)]
        varied = len(names) > min(_FEW, self._count / 2)
        all_codes = self._is_padded or (has_codes and mostly_numbers)
        if varied and len(amounts) > 0.9 * len(names) and self._words > 1 and not all_codes:
            return self._ambiguous("Write plain numbers, with no unit or separator")
        if is_free_text(names, self._count):
            return ColumnType(None, FREE_TEXT)
        enough = self._count >= (2 if _ID_NAME.search(self._name) else 30)
        if enough and len(names) > 0.8 * self._count and (all_codes or not mostly_numbers):
            return ColumnType(None, "looks like an id; --nominal keeps it")
        if not mostly_numbers:
            return ColumnType(Kind.NOMINAL)
        if self._is_padded:
            return ColumnType(
                Kind.NOMINAL, "has leading zeros, so is used as categories; see --numeric"
            )
        if self._distinct > _FEW and not has_codes:
            return self._ambiguous("Give such a word to --missing, name the column with --numeric")
        word = shown(self._table.text(self._name, self._first_word))
        return ColumnType(Kind.NOMINAL, f"has {word} among numbers, so is used as categories")

    def _ambiguous(self, cure: str) -> ColumnType:
        table, row = self._table, self._first_word
        place = f"record {row + 1}" if table.lines is None else f"line {table.lines[row]}"
        refusal = (
            f"The column {shown(self._name)} seems to hold numbers, but {self._words:,} of its "
            f"first {self._count:,} values are not, such as {shown(table.text(self._name, row))} "
            f"in {place}. {cure}, or name it with --nominal or --ignore."
        )
        return ColumnType(Kind.NOMINAL, refusal=refusal)
