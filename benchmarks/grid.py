"""Every learner that a peer has, on every stream, beside both peers."""

import math
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.measures import Measure, best_run
from benchmarks.peers import moa, river
from benchmarks.tables import table

ENSEMBLES = ("bagging", "adwin-bagging", "leveraging-bagging", "boosting", "arf", "srp", "aue")
# Streams that try one model only. A cap would make `long` the same as any other stream.
ONLY_MODEL = {"long": "hoeffding-tree", "spam_top500": "multinomial-nb"}
# It takes counts, and the other streams hold none.
ONLY_STREAM = {"multinomial-nb": "spam_top500"}


class Match(NamedTuple):
    """A peer and Streamfold on the same rows."""

    peer: Measure
    ours: Measure

    @property
    def ratio(self):
        return self.ours.rate / self.peer.rate


class Cell(NamedTuple):
    model: str
    stream: str
    matches: dict[str, Match]

    @property
    def ratio(self):
        return min(match.ratio for match in self.matches.values())

    @property
    def warm(self):
        return all(match.peer.warm for match in self.matches.values())

    @property
    def shown(self):
        return times(self.ratio) + ("" if self.warm else "†")


def is_tried(model, stream):
    return ONLY_MODEL.get(stream, model) == model and ONLY_STREAM.get(model, stream) == stream


def measure_cell(model, stream, data, time_river, cap, warm_up):
    cap = math.inf if stream == "long" else cap
    peers = {"MOA": moa.measure(model, data, cap, warm_up)}
    if model not in river.LACKS:
        peers["River"] = time_river(model, data, cap)
    ours = {rows: best_run(model, data, rows) for rows in {peer.rows for peer in peers.values()}}
    return Cell(model, stream, {name: Match(peer, ours[peer.rows]) for name, peer in peers.items()})


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×"


def ratio_table(cells):
    streams = list(dict.fromkeys(cell.stream for cell in cells))
    rows = []
    for model in (model for model in moa.LEARNERS if any(cell.model == model for cell in cells)):
        own = {cell.stream: cell for cell in cells if cell.model == model}
        mean = geometric_mean(cell.ratio for cell in own.values())
        shown = (own[stream].shown if stream in own else "" for stream in streams)
        rows.append([f"`{model}`", f"**{times(mean)}**", *shown])
    return table(["Model", "Geometric mean", *streams], rows)


_FIGURES = ("rows", "our_thousands_a_second", "thousands_a_second", "our_accuracy", "accuracy")
DETAIL_HEADER = [
    "model",
    "stream",
    *(f"{peer}_{figure}" for peer in ("moa", "river") for figure in _FIGURES),
    "our_kib",
    "moa_kib",
]


def detail_row(cell):
    row = [cell.model, cell.stream]
    for name in ("MOA", "River"):
        if name not in cell.matches:
            row += [""] * len(_FIGURES)
            continue
        peer, ours = cell.matches[name]
        row += [str(peer.rows), f"{ours.rate / 1000:.0f}", f"{peer.rate / 1000:.1f}"]
        row += [f"{100 * each.accuracy:.1f}" for each in (ours, peer)]
    peer, ours = cell.matches["MOA"]
    return [*row, f"{ours.bytes / 1024:.0f}", f"{peer.bytes / 1024:.0f}"]


def summary(cells):
    """Rows of what was measured, and its result."""
    trees = [cell for cell in cells if cell.model == "hoeffding-tree"]
    ensembles = [cell for cell in cells if cell.model in ENSEMBLES]
    for what, chosen in (("Hoeffding tree", trees), ("Ensembles", ensembles)):
        if chosen:
            mean = geometric_mean(cell.ratio for cell in chosen)
            yield f"{what} against the faster peer, geometric mean", times(mean)
    if trees:
        matches = [cell.matches["MOA"] for cell in trees]
        mean = geometric_mean(match.ratio for match in matches)
        yield "Hoeffding tree against MOA, geometric mean", times(mean)
        shares = [ours.bytes / peer.bytes for peer, ours in matches]
        found = f"{geometric_mean(shares):.2f} (largest {max(shares):.2f})"
        yield "Hoeffding tree's memory over MOA's, geometric mean", found
    worst, under = min(cells, key=lambda cell: cell.ratio), sum(cell.ratio < 2 for cell in cells)
    found = (
        f"{times(worst.ratio)} (`{worst.model}`, {worst.stream}); {under} of {len(cells)} under 2×"
    )
    yield "The worst cell", found
    cold = sum(not cell.warm for cell in cells)
    yield "Cells in which the JVM was still compiling (†)", f"{cold} of {len(cells)}"
