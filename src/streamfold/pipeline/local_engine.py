"""The local engine: route, learn and score in a loop, with a thread for each shard."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from streamfold.learners.base import Learner
from streamfold.persistence.model_folder import saved_model
from streamfold.persistence.saving import save_models
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan, Unit
from streamfold.pipeline.steps import Input, Results, RouteStep, ScoreStep
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import RoutedBlock, VotedBlock
from streamfold.schemas.launch import Backlog
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Report

# Enough that shards seldom wait for each other, and few enough to keep the view live.
_BLOCKS_AT_ONCE = 4


class LocalEngine:
    """Holds a job's whole state. A Flink job's state is prepared and read through it too."""

    def __init__(self, plan: Plan, run: str, backlogs: Sequence[Backlog] = ()) -> None:
        self.plan = plan
        self.route = RouteStep(plan, run, backlogs)
        self.router = self.route.router
        self.score = ScoreStep(plan)
        self._threads: list[ThreadPoolExecutor] = []
        self._lay_out()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._threads:
            self._threads.pop().shutdown(cancel_futures=True)

    def process(self, given: Input, now: float = 0.0) -> Iterator[list[Rejection] | Results]:
        """Take one input through all the steps, and yield what comes of it."""
        blocks, rejections = self.route.process(given, now)
        if rejections:
            yield rejections
        for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
            yield from self.run(blocks[start : start + _BLOCKS_AT_ONCE])

    def run(self, blocks: list[RoutedBlock]) -> list[Results]:
        """Learn and score the router's blocks."""
        return list(map(self.score.process, self.learn(blocks)))

    def learn(self, blocks: list[RoutedBlock]) -> list[list[VotedBlock]]:
        """Give each block's answers. Each shard goes through the blocks at its own pace."""
        shards = list(self.shards.values())
        if len(shards) == 1:
            return [[shards[0].process(block)] for block in blocks]
        self._threads = self._threads or [ThreadPoolExecutor(1) for _ in shards]
        answers = [
            thread.map(shard.process, blocks)
            for thread, shard in zip(self._threads, shards, strict=True)
        ]
        return list(map(list, zip(*answers, strict=True)))

    def report(self) -> Report:
        """Report on the stream so far. It leaves no trace in later reports."""
        return self.run(self.route.report().blocks)[-1].reports[-1].report()

    def learner(self, unit: Unit) -> Learner[Any]:
        shard = next(number for number, units in self._layout.items() if unit in units)
        return self.shards[shard].learner(unit)

    def rules(self) -> dict[str, list[str]]:
        """Write each model that is a single tree as rules."""
        plan = self.plan
        names = self.router.names()
        trees = (model for model in plan.models if model.is_tree)
        return {each.spec: self.learner(plan.kept_units(each)[0]).rules(names) for each in trees}

    def load(self) -> None:
        """Read the models and the position that the job goes on from, if it does."""
        job = self.plan.job
        if job.load is not None:
            saved = saved_model(job.load, job.models[0])
            with saved.checking():
                self.route.load(saved.memory)
            for units in self._layout.values():
                list(map(self.learner, units))

    def save(self, folder: Path) -> list[Path]:
        plan = self.plan
        members = {model.spec: map(self.learner, plan.kept_units(model)) for model in plan.models}
        return save_models(folder, plan.job, plan.schema, self.route.memory(), members)

    def restore(self, route: State, shards: Iterable[State], score: State) -> None:
        """Restore every step. The learners are dealt out anew, whatever shards they were in."""
        self.route.restore(route)
        self.score.restore(score)
        self._lay_out()
        gathered = Shard(self.plan, 0)
        for state in shards:
            gathered.restore(state)
        for number, units in self._layout.items():
            held = filter(gathered.learners.__contains__, units)
            self.shards[number].learners = {unit: gathered.learners[unit] for unit in held}

    def _lay_out(self) -> None:
        self._layout = self.plan.units_by_shard(self.router.placement, self.router.shards)
        self.shards = {number: Shard(self.plan, number) for number in self._layout}
