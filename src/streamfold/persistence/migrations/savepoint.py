"""The parts of a savepoint, from format version 1."""

import numpy as np

from streamfold.persistence.migrations.learner_state import upgrade_learner
from streamfold.persistence.migrations.route import upgrade_route
from streamfold.persistence.migrations.score import upgrade_score
from streamfold.schemas.arrays import State

# The merge numbered the partitions of the labels topic from here.
_LABELS = 1 << 16


def upgrade_launch(launch: State) -> State:
    return launch | {"generation": 0}


def upgrade_route_step(state: State, launch: State) -> State:
    job, topics = launch["job"], []
    for from_labels, url in ((False, job["source"]), (True, job["labels"])):
        read = [
            each for each in state["merger"]["partitions"] if (each[0] >= _LABELS) == from_labels
        ]
        if read:
            offsets = {rank % _LABELS: last + 1 for rank, last, _ in read}
            name = url.rpartition("/")[2]
            topics.append({"from_labels": from_labels, "topic": name, "next": offsets})
    return upgrade_route(state) | {"position": {"topics": topics}, "lost": 0}


def upgrade_shard(state: State) -> State:
    units = state["units"]
    return {"units": [u | {"state": upgrade_learner(u["model"], u["state"])} for u in units]}


def upgrade_score_step(state: State) -> State:
    return state | {"scorer": upgrade_score(state["scorer"])}


def upgrade_input(entry: State) -> State:
    """Upgrade an entry of route's journal. Only the last offset of each partition was kept."""
    if not (offsets := entry.get("offsets")):
        return entry
    spans = np.array([(rank % _LABELS, last, last) for rank, last in offsets.items()])
    return entry | {"from_labels": min(offsets) >= _LABELS, "spans": spans}


def upgrade_block(block: State) -> State:
    """Upgrade an entry of a shard's journal."""
    return block | {"shards": block["lanes"], "info": _upgrade_info(block["ledger"])}


def upgrade_votes(voted: State) -> State:
    """Upgrade an entry of score's journal."""
    info = voted["ledger"] and _upgrade_info(voted["ledger"])
    return voted | {"shard": voted["lane"], "vote_sums": voted["ballots"], "info": info}


def _upgrade_info(info: State) -> State:
    return info | {"markers": info["stops"]}
