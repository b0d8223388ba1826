"""The route and score steps as both engines run them, and the inputs of route."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.evaluation.reporting.lazy_report import LazyReport
from streamfold.persistence.route_memory import RouteMemory
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.position import Position, spans_of
from streamfold.pipeline.route.router import Routed, Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.arrays import Longs, State
from streamfold.schemas.blocks import Origins, PackedBlock, Predictions, VotedBlock
from streamfold.schemas.launch import Backlog, TopicOffsets
from streamfold.streams.kafka.merge import Merger, reached


# The inputs are stored in Flink's journal, so their tags and fields are a format.
class Arrival(msgspec.Struct, tag="arrival"):
    """A block. The other fields describe all the records of a topic that it was made from."""

    block: PackedBlock
    offsets: dict[int, int] = {}
    from_labels: bool = False
    spans: Longs | None = None

    @classmethod
    def of(cls, block: PackedBlock, origins: Origins) -> "Arrival":
        return cls(block, reached(origins), bool(origins.from_labels[0]), spans_of(origins))


class Moved(msgspec.Struct, tag="moved"):
    """A change of position with no record: past lost offsets or markers, or to a remade topic."""

    to: TopicOffsets
    lost: int = 0


class Tick(msgspec.Struct, tag="tick"):
    """Releases records that have waited long enough, and may ask for a report."""

    report: bool


class End(msgspec.Struct, tag="end"):
    pass


class PackFailure(msgspec.Struct, tag="fault"):
    """Asks route to end the job, which pack cannot do itself."""

    cause: str


Input: TypeAlias = Arrival | Moved | Tick | End | PackFailure


class RouteStep:
    """Keeps the job's position, merges partitions, and routes."""

    def __init__(self, plan: Plan, run: str, backlogs: Sequence[Backlog] = ()) -> None:
        self._job, self._backlogs = plan.job, backlogs
        self.router = Router(plan, run, plan.job.parallelism)
        self.merger = Merger(backlogs, plan.job.lateness, plan.schema, plan.shares.merge)
        self.position = Position()
        # Lost offsets reach the router's counts with the next block.
        self._lost = 0

    def process(self, given: Input, now: float = 0.0) -> Routed:
        """`now` is the time of day in seconds."""
        route = self.router.process
        match given:
            case Arrival(block, offsets, from_labels, spans) if offsets:
                if spans is not None:
                    self.offsets(from_labels).next.update(
                        zip(spans[:, 0].tolist(), (spans[:, 2] + 1).tolist(), strict=True)
                    )
                block, self._lost = replace(block, lost=self._lost), 0
                parts = [*map(route, self.merger.add(block, offsets, now))]
            case Arrival(block):
                return route(block)
            case Moved(to, lost):
                self.position.move(to)
                self._lost += lost
                parts = []
            case Tick(report):
                parts = [*map(route, self.merger.tick(now))]
                parts += [self.router.report()] if report else []
            case End():
                parts = [*map(route, self.merger.finish()), self.router.finish()]
            case PackFailure(cause):
                raise StreamfoldError(cause)
        return self._joined(parts)

    def report(self) -> Routed:
        """Ask for a report, and release no record."""
        return self._joined([self.router.report()])

    def _joined(self, parts: list[Routed]) -> Routed:
        blocks = [block for part in parts for block in part.blocks]
        for marker in (marker for block in blocks for marker in block.info.markers if self._lost):
            marker.counts = replace(marker.counts, lost=marker.counts.lost + self._lost)
        return Routed(blocks, [rejection for part in parts for rejection in part.rejections])

    def offsets(self, from_labels: bool) -> TopicOffsets:
        return next(each for each in self.position.of(self._job) if each.from_labels == from_labels)

    def seek(self, lost: int = 0) -> None:
        """Move to the starts of the backlogs, past offsets of which `lost` were gone."""
        self.position.start_at(self._job, self._backlogs)
        self.merger.seek(self._backlogs)
        self._lost += lost

    def memory(self) -> RouteMemory:
        """Give what a saved model holds of this step."""
        topics = [each.topic for each in self.position.of(self._job)]
        merger = {"topics": sorted(topics), "state": self.merger.state()} if topics else None
        return replace(self.router.memory(), position=self.position.state() | {"merger": merger})

    def load(self, memory: RouteMemory) -> None:
        """Go on from a saved model. Records that wait in its merge need the same topics."""
        self.router.load(memory)
        if (stored := memory.position) is not None:
            self.position = Position.restored(stored)
            topics = sorted(each.topic for each in self.position.of(self._job))
            if stored["merger"] is not None and stored["merger"]["topics"] == topics:
                self.merger.restore(stored["merger"]["state"])

    def state(self) -> State:
        return {
            "router": self.router.state(),
            "merger": self.merger.state(),
            "position": self.position.state(),
            "lost": self._lost,
        }

    def restore(self, state: State) -> None:
        self.router.restore(state["router"])
        self.merger.restore(state["merger"])
        self.position, self._lost = Position.restored(state["position"]), state["lost"]


class Results(NamedTuple):
    """What came of one block."""

    reports: list[LazyReport]
    predictions: list[Predictions]
    # For each of `predictions`, how many rows its model had predicted in its role before.
    before: list[int]


class ScoreStep:
    """Scores, and counts the predictions, so that a file gets each once after a restart."""

    def __init__(self, plan: Plan) -> None:
        self._scorer = Scorer(plan)
        self.predicted: dict[str, int] = {}

    def process(self, answers: list[VotedBlock]) -> Results:
        """Take every shard's answer to the next block."""
        scored, before = self._scorer.score(answers), []
        for predictions in scored.predictions:
            key = predictor_key(predictions)
            before.append(self.predicted.get(key, 0))
            self.predicted[key] = before[-1] + len(predictions.sample)
        return Results(scored.reports, scored.predictions, before)

    def state(self) -> State:
        return {"scorer": self._scorer.state(), "predicted": self.predicted}

    def restore(self, state: State) -> None:
        self._scorer.restore(state["scorer"])
        self.predicted = dict(state["predicted"])


def predictor_key(predictions: Predictions) -> str:
    return f"{predictions.role}/{predictions.model}"
