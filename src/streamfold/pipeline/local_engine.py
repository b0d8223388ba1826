"""The local engine: route, learn and score in a loop, with a thread for each shard."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, Self

from streamfold.learners.base import Learner
from streamfold.persistence.saving import save_models
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan, Unit
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scored, Scorer
from streamfold.schemas.blocks import RoutedBlock


class LocalEngine:
    def __init__(self, plan: Plan, run: str) -> None:
        self._plan = plan
        self.router = Router(plan, run, plan.job.parallelism)
        self._shards = [Shard(plan, number) for number in self.router.busy_shards]
        self._scorer = Scorer(plan)
        self._threads = [ThreadPoolExecutor(1) for _ in self._shards if len(self._shards) > 1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for thread in self._threads:
            thread.shutdown(cancel_futures=True)

    def run(self, blocks: list[RoutedBlock]) -> list[Scored]:
        """Learn and score the router's blocks. Each shard goes through them at its own pace."""
        each_shard = (
            [map(self._shards[0].process, blocks)]
            if not self._threads
            else [
                thread.map(shard.process, blocks)
                for thread, shard in zip(self._threads, self._shards, strict=True)
            ]
        )
        answers = chain.from_iterable(zip(*each_shard, strict=True))
        return list(map(self._scorer.process, answers))

    def learner(self, unit: Unit) -> Learner[Any]:
        return next(shard.learners[unit] for shard in self._shards if unit in shard.learners)

    def save(self, folder: Path) -> None:
        plan = self._plan
        members = {model.spec: map(self.learner, plan.kept_units(model)) for model in plan.models}
        save_models(folder, plan.job, plan.schema, self.router.memory(), members)
