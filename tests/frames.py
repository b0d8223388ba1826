"""A small stream with every kind of awkwardness that the pipeline must carry."""

import numpy as np
import polars as pl


def mixed_frame(rows=3000, seed=0):
    """Missing values, and a class and a category that first appear halfway."""
    random = np.random.default_rng(seed)
    late = np.arange(rows) > rows // 2
    a, b = random.random((2, rows)).round(4)
    colour = np.where(
        late & (random.random(rows) < 0.3), "violet", random.choice(["red", "blue"], rows)
    )
    label = np.where(colour == "violet", "rare", np.where(a + 0.3 * b > 0.6, "high", "low"))
    label = np.where(random.random(rows) < 0.1, "low", label)
    b[random.random(rows) < 0.05] = np.nan
    return pl.DataFrame({"a": a, "b": b, "colour": colour, "label": label}).fill_nan(None)
