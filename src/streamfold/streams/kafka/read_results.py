"""Reading a topic of predictions or rejections, in which a crash may have repeated some."""

from collections.abc import Iterator

import polars as pl

from streamfold.streams.kafka.connection import EARLIEST, Connection
from streamfold.streams.kafka.reader import TopicReader


def last_values(
    connection: Connection, ends: dict[int, int], *, follow: bool
) -> Iterator[pl.Series]:
    """Yield the last value for each key up to `ends`, then with `follow` each new value."""
    starts = connection.offsets(EARLIEST)
    places = [
        frame.select("key", "partition", "offset").drop_nulls("key")
        for frame in TopicReader(connection, starts, ends)
    ]
    replaced: dict[int, pl.Series] = {}
    if places:
        earlier = pl.concat(places).filter(~pl.col("key").is_last_distinct().over("partition"))
        replaced = {key[0]: rows["offset"] for key, rows in earlier.group_by("partition")}
    for frame in TopicReader(connection, starts, None if follow else ends):
        for (partition,), rows in frame.group_by("partition", maintain_order=True):
            if (offsets := replaced.get(partition)) is not None:
                first, last = rows["offset"][0], rows["offset"][-1]
                near = offsets[offsets.search_sorted(first) : offsets.search_sorted(last, "right")]
                rows = rows.filter(~pl.col("offset").is_in(near.implode()))
            yield rows["value"].drop_nulls()
