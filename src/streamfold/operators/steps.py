"""The pipeline's steps as Flink runs them: encoded inputs in, and no import of Flink."""

from typing import ClassVar, NamedTuple

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.operators.state.keys import KEY_GROUPS
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.router import Routed, Router
from streamfold.pipeline.score import Scored, Scorer
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import PackedBlock, RoutedBlock, VotedBlock
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.launch import Launch
from streamfold.streams.kafka.merge import Merger


# The inputs of route. They are stored in journals, so their tags and fields are a format.
class Arrival(msgspec.Struct, tag="arrival"):
    block: PackedBlock
    offsets: dict[int, int] = {}


class Tick(msgspec.Struct, tag="tick"):
    report: bool


class End(msgspec.Struct, tag="end"):
    pass


class PackFailure(msgspec.Struct, tag="fault"):
    """Asks route to end the job, which pack cannot do itself."""

    cause: str


def ends(job: Job) -> bool:
    return job.bounded or not is_topic(job.source)


class RouteStep:
    """Merges, then routes."""

    name: ClassVar[str] = "route"

    def __init__(self, launch: Launch, shard: int) -> None:
        job = launch.job
        # Every shard gets a copy of each block, so only a job that may be rescaled has spares.
        shards = job.parallelism if ends(job) else min(2 * job.parallelism, KEY_GROUPS)
        self.router = Router(Plan(job, launch.schema), launch.run, shards)
        self.merger = Merger(launch.backlogs, job.lateness)
        self._bounded = ends(job)

    def apply(self, data: bytes | memoryview, now: float) -> Routed:
        match codec.decode(data, Arrival | Tick | End | PackFailure):  # type: ignore[arg-type]
            case Arrival(block, offsets) if offsets:
                parts = [*map(self.router.process, self.merger.add(block, offsets, now))]
            case Arrival(block):
                parts = [self.router.process(block)]
            case Tick(report):
                parts = [*map(self.router.process, self.merger.tick(now))]
                parts += [self.router.idle()] if report else []
            case End():
                parts = [*map(self.router.process, self.merger.finish()), self.router.finish()]
            case PackFailure(cause):
                raise StreamfoldError(cause)
        blocks = [block for part in parts for block in part.blocks]
        return Routed(blocks, [rejection for part in parts for rejection in part.rejections])

    def state(self) -> State:
        router, merger = self.router.state(), self.merger.state()
        return {"router": router, "merger": merger, "bounded": self._bounded}

    def restore(self, state: State) -> None:
        if state["bounded"] != self._bounded:
            # The Kafka source keeps its end offsets in its own state.
            raise StreamfoldError(
                "The job cannot resume with another `bounded`. Change it back, or start a new job."
            )
        self.router.restore(state["router"])
        self.merger.restore(state["merger"])


class LearnStep:
    name: ClassVar[str] = "learn"

    def __init__(self, launch: Launch, shard: int) -> None:
        self.shard = Shard(Plan(launch.job, launch.schema), shard)

    def apply(self, data: bytes | memoryview, now: float) -> VotedBlock:
        return self.shard.process(codec.decode(data, RoutedBlock))

    def state(self) -> State:
        return self.shard.state()

    def restore(self, state: State) -> None:
        self.shard.restore(state)


class Tallied(NamedTuple):
    scored: Scored
    # For each of its predictions, how many rows that model had predicted in that role before.
    before: list[int]


class ScoreStep:
    name: ClassVar[str] = "score"

    def __init__(self, launch: Launch, shard: int) -> None:
        self._scorer = Scorer(Plan(launch.job, launch.schema))
        self._predicted: dict[str, int] = {}

    def apply(self, data: bytes | memoryview, now: float) -> Tallied:
        scored, before = self._scorer.process(codec.decode(data, VotedBlock)), []
        for predictions in scored.predictions:
            key = f"{predictions.role}/{predictions.model}"
            before.append(self._predicted.get(key, 0))
            self._predicted[key] = before[-1] + len(predictions.sample)
        return Tallied(scored, before)

    def state(self) -> State:
        return {"scorer": self._scorer.state(), "predicted": self._predicted}

    def restore(self, state: State) -> None:
        self._scorer.restore(state["scorer"])
        self._predicted = state["predicted"]
