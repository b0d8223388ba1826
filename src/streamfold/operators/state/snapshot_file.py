"""A job's whole state in one file: what a Flink job starts from, and a local run's checkpoint."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from streamfold.operators.state.frames import LEARN, ROUTE, SCORE, Frame, Snapshot
from streamfold.outputs import whole_file
from streamfold.pipeline.local_engine import LocalEngine
from streamfold.schemas.arrays import State
from streamfold.schemas.launch import Launch
from streamfold.schemas.security import KafkaSecurity


def write_snapshot(path: Path, launch: Launch, engine: LocalEngine) -> None:
    route = Snapshot(engine.route.state(), launch=launch_state(launch))
    with whole_file(path) as file:
        file.writelines(map(Frame.encode, route.frames(ROUTE)))
        for number, shard in engine.shards.items():
            file.writelines(map(Frame.encode, Snapshot(shard.state()).frames(LEARN, number)))
        file.writelines(map(Frame.encode, Snapshot(engine.score.state()).frames(SCORE)))


def launch_state(launch: Launch) -> State:
    """Give a launch as it is stored: without the settings that belong to one machine."""
    job = replace(launch.job, checkpoints=None, kafka=KafkaSecurity())
    state: State = msgspec.to_builtins(replace(launch, job=job, exchange=None, snapshot=""))
    return state
