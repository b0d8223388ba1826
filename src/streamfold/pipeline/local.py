"""The local engine: route, learn and score in a loop, with a thread for each lane."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from streamfold.learners.base import Learner
from streamfold.pipeline.learn import Lane
from streamfold.pipeline.plan import Plan, Unit
from streamfold.pipeline.route import Routed, Router
from streamfold.pipeline.saving import save_models
from streamfold.pipeline.score import Scored, Scorer
from streamfold.schemas.blocks import RoutedBlock, VotedBlock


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

    def run(self, routed: Routed) -> Iterator[Scored]:
        """Learn and score what the router gave, a block at a time."""
        for answers in self._answers(routed.blocks):
            for voted in answers:
                scored = self._scorer.process(voted)
            yield scored

    def learner(self, unit: Unit) -> Learner[Any]:
        return next(lane.learners[unit] for lane in self._lanes if unit in lane.learners)

    def save(self, folder: Path) -> None:
        save_models(folder, self._plan, self.router.memory(), lambda u: self.learner(u).state())

    def _answers(self, blocks: list[RoutedBlock]) -> Iterator[list[VotedBlock]]:
        if not self._threads:
            yield from ([self._lanes[0].process(block)] for block in blocks)
            return
        # Lanes work one block ahead, so that none waits for another or for the scorer.
        ahead = None
        for block in blocks:
            pairs = zip(self._threads, self._lanes, strict=True)
            current, ahead = ahead, [thread.submit(lane.process, block) for thread, lane in pairs]
            if current:
                yield [answer.result() for answer in current]
        if ahead:
            yield [answer.result() for answer in ahead]
