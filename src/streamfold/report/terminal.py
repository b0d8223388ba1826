"""Tables and lines for the terminal. A user's text is never read as markup or as escape codes."""

import re
import sys
from collections.abc import Mapping

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamfold.report import summary
from streamfold.schemas.features import Schema
from streamfold.schemas.reports import Report
from streamfold.schemas.spec import Options, describe_options

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A pipe has no width, and a row is easier to search if it is not folded.
_PIPE_WIDTH = 200


def printable(words: str) -> str:
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), words)


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, highlight=False)
    if not made.is_terminal:
        made.width = _PIPE_WIDTH
    return made


def print_status(line: str) -> None:
    """Anything but the result goes to standard error."""
    print(printable(line), file=sys.stderr, flush=True)


def describe_schema(schema: Schema) -> None:
    for line in summary.schema_lines(schema):
        print_status(line)


def print_json(value: msgspec.Struct) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.flush()


def print_result(report: Report, as_json: bool = False) -> None:
    if as_json:
        print_json(report)
        return
    out = console()
    out.print(text(summary.account(report), "dim"), soft_wrap=True)
    out.print(ranking_table(report))
    if pairs := report.comparisons[: len(report.ranking) - 1]:
        # Only a final report has tests. Those over folds also speak of the algorithms.
        by_fold = any(pair.test not in (None, "block-t") for pair in pairs)
        table = score_table(*summary.ANYTIME_HEADINGS, *["test over folds", "Holm p"] * by_fold)
        for pair in pairs:
            _, metric, _, _, test, _, p_value = summary.test_cells(pair)
            once = [test, ""] if pair.too_little else [f"{test} on {metric}", p_value]
            table.add_row(*map(text, summary.anytime_cells(pair) + once * by_fold))
        out.print(table)
    for line in summary.detail_lines(report):
        out.print(text(line), soft_wrap=True)
    for alert in summary.alert_lines(report):
        out.print(text(alert, "red"), soft_wrap=True)
    for remark in summary.remarks(report):
        out.print(text(remark, "yellow"), soft_wrap=True)
    out.print(text(report.verdict, "bold"), soft_wrap=True)


def ranking_table(report: Report, sparks: Mapping[str, str] | None = None) -> Table:
    rows = summary.ranking_rows(report)
    drifts = any(model.detects_drift for model in report.models.values())
    extras = ["drifts"] * drifts + ["of late"] * (sparks is not None)
    table = score_table("model", *summary.score_headings(report), *extras)
    for row in rows:
        cells = [f"{row.rank} {row.name}" if row.rank else f"  {row.name} (baseline)", *row.cells]
        cells += [row.drifts] * drifts
        if sparks is not None:
            cells.append(sparks.get(row.name, "") if row.rank else "")
        table.add_row(*map(text, cells), style=None if row.rank else "dim")
    return table


def print_options(title: str, description: str, options: type[Options]) -> None:
    out = console()
    out.print(Text.assemble((title, "bold"), "  ", description))
    grid = Table.grid(padding=(0, 2), pad_edge=True)
    for option in describe_options(options):
        default = "" if option.default is None else f"={str(option.default).lower()}"
        about = Text.assemble(option.description, (f" ({option.allowed})", "dim"))
        grid.add_row(text(option.name + default, "cyan"), about)
    out.print(*[grid] * bool(grid.rows), "")


def score_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    return table
