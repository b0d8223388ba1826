"""Rebuilding a job from a savepoint of format version 1, in which every step had a journal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

from streamfold.operators.state.frames import Frame, Snapshot
from streamfold.persistence.migrations import savepoint as upgrades
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.local_engine import LocalEngine
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.steps import Input
from streamfold.schemas import codec
from streamfold.schemas.arrays import State
from streamfold.schemas.blocks import RoutedBlock, VotedBlock
from streamfold.schemas.stored import DamagedStateError

Stored: TypeAlias = tuple[Snapshot, Iterator[Frame]]
Converted = TypeVar("Converted")


def rebuild(engine: LocalEngine, route: Stored, learn: Mapping[int, Stored], score: Stored) -> None:
    """Replay each journal by itself. What route makes of its own is not used again."""
    assert route[0].launch is not None
    stored = route[0].launch
    engine.restore(
        upgrades.upgrade_route_step(route[0].state, stored),
        (_shard_state(engine.plan, number, *each) for number, each in learn.items()),
        upgrades.upgrade_score_step(score[0].state),
    )
    for entry in route[1]:
        given: Input = _converted(upgrades.upgrade_input(_plain(entry.data)), Input)  # type: ignore[arg-type]
        engine.route.process(given, entry.time)
    scorer, answers = score[0].state["scorer"], defaultdict(list)
    for data in (*scorer["answers"], *(entry.data for entry in score[1])):
        voted = _plain(data)
        answers[voted["number"]].append(voted)
    for expected, (number, votes) in enumerate(sorted(answers.items()), scorer["next"]):
        if number != expected or len(votes) != votes[0]["voters"]:
            raise DamagedStateError(f"it has a gap at block {expected}")
        engine.score.process([_converted(upgrades.upgrade_votes(v), VotedBlock) for v in votes])


def _shard_state(plan: Plan, number: int, snapshot: Snapshot, journal: Iterator[Frame]) -> State:
    shard = Shard(plan, number)
    shard.restore(upgrades.upgrade_shard(snapshot.state))
    for entry in journal:
        shard.process(_converted(upgrades.upgrade_block(_plain(entry.data)), RoutedBlock))
    return shard.state()


def _plain(data: bytes | memoryview) -> State:
    return codec.decode(data, dict[str, Any])


def _converted(state: State, kind: type[Converted]) -> Converted:
    return codec.decode(codec.encode(state), kind)
