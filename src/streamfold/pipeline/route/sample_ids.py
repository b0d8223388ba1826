"""The ids of samples that bring none of their own."""

import numpy as np

from streamfold.schemas.arrays import Longs
from streamfold.schemas.blocks import PackedBlock, Strings


def sample_ids(block: PackedBlock, samples: Longs) -> Strings:
    """The id column; where that is empty, PARTITION-OFFSET on a topic and the number in a file."""
    if block.ids is not None and np.diff(block.ids.starts).all():
        return block.ids
    import polars as pl

    from streamfold.streams.columns.strings import series_of, strings_of

    ids = pl.Series(samples).cast(pl.String)
    if block.origins is not None:
        partitions, offsets = pl.Series(block.origins.partition), pl.Series(block.origins.offset)
        ids = partitions.cast(pl.String) + "-" + offsets.cast(pl.String)
    if block.ids is not None:
        given = series_of(block.ids)
        ids = given.zip_with(given != "", ids)
    return strings_of(ids)
