"""The local engine: route, learn and score in a loop, with a thread for each lane."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, Self

from streamfold.learners.base import Learner
from streamfold.pipeline.learn import Lane
from streamfold.pipeline.plan import Plan, Unit
from streamfold.pipeline.route import Router
from streamfold.pipeline.saving import save_models
from streamfold.pipeline.score import Scored, Scorer
from streamfold.schemas.blocks import RoutedBlock


class LocalEngine:
    def __init__(self, plan: Plan, run: str) -> None:
        self._plan = plan
        self.router = Router(plan, run, plan.job.parallelism)
        self._lanes = [Lane(plan, number) for number in self.router.busy_lanes]
        self._scorer = Scorer(plan)
        self._threads = [ThreadPoolExecutor(1) for _ in self._lanes if len(self._lanes) > 1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for thread in self._threads:
            thread.shutdown(cancel_futures=True)

    def run(self, blocks: list[RoutedBlock]) -> list[Scored]:
        """Learn and score the router's blocks. Each lane goes through them at its own pace."""
        each_lane = (
            [map(self._lanes[0].process, blocks)]
            if not self._threads
            else [
                thread.map(lane.process, blocks)
                for thread, lane in zip(self._threads, self._lanes, strict=True)
            ]
        )
        answers = chain.from_iterable(zip(*each_lane, strict=True))
        return list(map(self._scorer.process, answers))

    def learner(self, unit: Unit) -> Learner[Any]:
        return next(lane.learners[unit] for lane in self._lanes if unit in lane.learners)

    def save(self, folder: Path) -> None:
        save_models(folder, self._plan, self.router.memory(), lambda u: self.learner(u).state())
