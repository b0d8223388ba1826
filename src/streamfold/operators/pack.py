"""The pack step: raw records, which Flink hands over as Arrow batches, to one block each."""

from typing import Any

import numpy as np
import pandas as pd
from pyflink.table import ScalarFunction

from streamfold.operators.faults import lasting_cause
from streamfold.operators.internals.worker import ImportsNumba
from streamfold.operators.shortcut import Sender
from streamfold.operators.state.keys import ONLY_KEY
from streamfold.operators.steps import Arrival, PackFailure, RouteStep
from streamfold.schemas import codec
from streamfold.schemas.blocks import Origins
from streamfold.schemas.features import Schema
from streamfold.streams.kafka.merge import reached
from streamfold.streams.kafka.records import parse_records

_MOST_ROWS = 1 << 15
_MOST_CELLS = 1 << 22


def batch_rows(schema: Schema) -> int:
    """Choose the batch size. It is smaller for a wide schema, as every record fills a row."""
    return min(_MOST_ROWS, _MOST_CELLS // max(1, sum(schema.shape)))


class Pack(ImportsNumba, ScalarFunction):  # type: ignore[misc]
    """Packs a batch. It must give a value for each row, so the last is the block, the rest null.

    Unlike a window it holds no state, keeps the order, and is flushed before every checkpoint.
    """

    def __init__(self, schema: Schema, topics: tuple[str, str | None], from_labels: bool) -> None:
        self._schema, self._topics, self._from_labels = schema, topics, from_labels

    def open(self, context: Any) -> None:
        self._sender = Sender()

    def is_deterministic(self) -> bool:
        """Stop the planner from calling it twice, for the filter and for the value."""
        return False

    def eval(self, values: Any, partitions: Any, offsets: Any, timestamps: Any) -> Any:
        origins = Origins(
            from_labels=np.full(len(values), self._from_labels),
            partition=np.array(partitions, np.int32),
            offset=np.array(offsets, np.int64),
            timestamp=timestamps.array.as_unit("ms").asi8.copy(),
        )
        results = np.full(len(values), None)
        try:
            block = parse_records(self._schema, values.tolist(), origins, self._topics)
            packed = codec.encode(Arrival(block, reached(origins)))
        except Exception as error:
            packed = codec.encode(PackFailure(lasting_cause(error)))
        self._sender.next_input()
        results[-1] = self._sender.send((RouteStep.name, ONLY_KEY), packed)
        return pd.Series(results, dtype=object, copy=False)
