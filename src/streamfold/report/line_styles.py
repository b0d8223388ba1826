"""A colour and a dash pattern for each model, so that no two lines look alike."""

from typing import NamedTuple

# On a light ground and on a dark one. The first six are Okabe and Ito's, for colour blindness.
_COLOURS = (
    ("#0072b2", "#3d9be0"),
    ("#d55e00", "#f57f2a"),
    ("#009e73", "#1fc496"),
    ("#cc79a7", "#f09ac8"),
    ("#e6b000", "#f0e442"),
    ("#56b4e9", "#a5e3fa"),
    ("#6d28d9", "#a17bf5"),
    ("#111827", "#f3f4f6"),
    ("#c1123f", "#f5405f"),
    ("#6b8e00", "#8fae2b"),
)
_DASHES = ((), (8, 3), (2, 3), (8, 3, 2, 3))
_BASELINE_DASHES = ((1, 3), (5, 4))


class LineStyle(NamedTuple):
    light: str
    dark: str
    dashes: tuple[int, ...]


def line_style(style: int) -> LineStyle:
    """Take a `Line.style`."""
    if style < 0:
        return LineStyle("#6b7280", "#9ca3af", _BASELINE_DASHES[style])
    pattern, colour = divmod(style, len(_COLOURS))
    return LineStyle(*_COLOURS[colour], _DASHES[pattern])
