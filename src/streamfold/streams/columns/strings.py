"""Convert between `Strings`, lists and polars series."""

from itertools import pairwise

import numpy as np
import polars as pl

from streamfold.schemas.blocks import Strings
from streamfold.schemas.ragged import starts_of


def strings_of(series: pl.Series) -> Strings:
    """Convert a series. A null becomes an empty string."""
    texts = series.cast(pl.String).fill_null("")
    starts = starts_of(texts.str.len_bytes().cast(pl.Int64).to_numpy())
    data = bytearray(texts.str.join().cast(pl.Binary).item())
    return Strings(starts, np.frombuffer(data, np.uint8))


def series_of(strings: Strings) -> pl.Series:
    whole = pl.lit(strings.data.tobytes())
    spans = pl.DataFrame({"start": strings.starts[:-1], "size": np.diff(strings.starts)})
    if spans.is_empty():
        return pl.Series(dtype=pl.String)
    return spans.select(whole.bin.slice("start", "size").cast(pl.String).alias("")).to_series()


def list_of(strings: Strings) -> list[str]:
    data = strings.data.tobytes()
    return [data[start:end].decode() for start, end in pairwise(strings.starts.tolist())]
