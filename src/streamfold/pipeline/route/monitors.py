"""Give reports their alerts about the input, and their ranking of the features."""

import numpy as np

from streamfold.alerts.column_tests import RawRows
from streamfold.alerts.monitor import StreamMonitor
from streamfold.features.relevance import FeatureRelevance, LabelledRows
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import ReportMarker


class Monitors:
    def __init__(self, plan: Plan) -> None:
        self._has_text = bool(plan.schema.text)
        self.stream = StreamMonitor(plan.job, plan.schema)
        self.relevance = FeatureRelevance(plan.feature_schema, plan.job.seed)

    def watch(self, batch: EventBatch) -> None:
        """Take rows as they were read, before labels are joined and features are derived."""
        keys = np.zeros((0, 0), np.int64) if batch.keys is None else batch.keys
        starts = batch.words.starts[: None if self._has_text else 0]
        rows = RawRows(batch.arrives, batch.numbers, batch.categories, keys, starts)
        self.stream.watch_rows(rows, batch.reveals)

    def rank_features(self, batch: EventBatch, markers: list[ReportMarker], classes: int) -> None:
        """Take events as the learners get them, with the reports that fall due among them."""
        rows = LabelledRows(
            batch.numbers, batch.categories, batch.sample, batch.label, batch.reveals
        )
        start, relevance = 0, self.relevance
        for marker in markers:
            # Most reports repeat the last ranking, and the rows need no cut for those.
            if not marker.scheduled or relevance.renews_within(marker.row - start):
                before = LabelledRows._make(part[start : marker.row] for part in rows)
                relevance.add(before, classes)
                start = marker.row
            marker.features = (
                relevance.scheduled_ranking() if marker.scheduled else relevance.ranking()
            )
        relevance.add(LabelledRows._make(part[start:] for part in rows), classes)

    def state(self) -> State:
        return {"stream": self.stream.state(), "relevance": self.relevance.state()}

    def restore(self, state: State | None, samples: int) -> None:
        """With no state, start to watch a stream that has had this many samples."""
        if state is None:
            self.stream.start_at(samples)
            return
        self.stream.restore(state["stream"])
        self.relevance.restore(state["relevance"])
