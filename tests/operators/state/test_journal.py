"""Crashing and resuming, with a dict in place of Flink's state."""

from collections import Counter, defaultdict
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamfold.errors import StreamfoldError
from streamfold.operators import shortcut
from streamfold.operators.exchange import ExchangeFolder
from streamfold.operators.state import journal
from streamfold.operators.state.journal import Frame, Journaled
from streamfold.operators.state.keys import KEY_GROUPS, key_group, shard_key, shard_of
from streamfold.operators.state.savepoint import StoredJob, save_models
from streamfold.operators.steps import Arrival, End, LearnStep, RouteStep, ScoreStep
from streamfold.schemas import codec
from streamfold.schemas.blocks import Predictions
from streamfold.schemas.features import Schema
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Launch
from streamfold.schemas.messages import Rejection
from streamfold.streams.columns.packed_rows import concat, take
from streamfold.streams.sources import open_frame
from tests.operators import rig

ANY_LAUNCH = Launch(job=Job(source="-"), schema=Schema(target="class"), run="r")


class Store(dict):
    put = dict.__setitem__

    def size(self):
        return sum(map(len, self.values()))


class Ballast:
    """A step with 100 kB of state, whose clock shows a second for each input that starts with S."""

    name: ClassVar[str] = "ballast"
    clock = 0.0

    def __init__(self, launch, shard):
        self.inputs, self.load = 0, journal.MAGIC * (100_000 // len(journal.MAGIC))

    def apply(self, data, now):
        self.inputs += 1
        Ballast.clock += data[:1] == b"S"

    def state(self):
        return {"inputs": self.inputs, "load": self.load}

    def restore(self, state):
        self.inputs, self.load = state["inputs"], state["load"]


@settings(max_examples=8)
@given(st.randoms(), st.sampled_from([{"validation": "cross:k=2"}, {"delay": 40}]))
def test_a_crash_after_any_block_changes_nothing(random, keys):
    frame = rig.generated("agrawal", 3000)
    job = Job(source="-", models=("hoeffding-tree", "bagging:members=3"), parallelism=2, **keys)
    source = open_frame(frame, job)
    whole, launch = concat(list(source.blocks())), Launch(job=job, schema=source.schema, run="r")
    cuts = sorted(random.sample(range(1, len(whole)), 30))
    inputs = [Arrival(take(whole, rows)) for rows in np.split(np.arange(len(whole)), cuts)]
    stores, alive = defaultdict(Store), {}

    def step(kind, shard=0):
        if (kind, shard) not in alive or random.random() < 0.1:
            alive[kind, shard] = Journaled(kind, launch, shard, stores[kind, shard])
        return alive[kind, shard]

    readings = []
    for data in map(codec.encode, [*inputs, End()]):
        for block in step(RouteStep).apply(data).blocks:
            for shard in random.sample(range(2), 2):
                voted = step(LearnStep, shard).apply(codec.encode(block))
                readings += step(ScoreStep).apply(codec.encode(voted)).scored.readings

    assert readings[-1].report().models == rig.locally(job, frame).models


def test_the_journal_stays_in_proportion_to_the_snapshot(monkeypatch):
    monkeypatch.setattr(journal, "_SMALL_JOURNAL_BYTES", 0)
    monkeypatch.setattr(journal, "_PIECE_BYTES", 30_000)
    store, sizes = Store(), []
    step = Journaled(Ballast, ANY_LAUNCH, 0, store)
    for _ in range(500):
        step.apply(bytes(1000))
        sizes.append(store.size())
    assert max(map(len, store.values())) < 31_000
    assert max(sizes) < 2.1 * min(sizes)
    assert np.count_nonzero(np.diff(sizes) < 0) == 4, "a snapshot for each 100 kB of input"
    assert Journaled(Ballast, ANY_LAUNCH, 0, store).step.state() == step.step.state()


def test_the_journal_stays_quick_to_replay(monkeypatch):
    monkeypatch.setattr(journal.time, "thread_time", lambda: Ballast.clock)
    monkeypatch.setattr(journal.time, "perf_counter", lambda: 0.0)
    store, lengths = Store(), []
    step = Journaled(Ballast, ANY_LAUNCH, 0, store)
    for _ in range(50):
        step.apply(b"Slow")
        lengths.append(len(store))
    assert max(lengths) == 3


def write_savepoint(folder, frames):
    (folder / "_metadata").write_bytes(b"Flink's own bytes".join([b"", *frames, b""]))


def test_state_is_found_among_other_bytes_and_damage_is_named(tmp_path):
    store = Store()
    step = Journaled(Ballast, ANY_LAUNCH, 3, store)
    decoy = Frame("ballast", 3, 1, 1, 0.0, b"a frame inside a user's record").encode()
    for _ in range(4):
        step.apply(decoy)
    write_savepoint(tmp_path, reversed(store.values()))
    assert StoredJob(tmp_path).rebuild(Ballast, 3)[0].inputs == 4

    write_savepoint(tmp_path, [store[0], store[2]])
    with pytest.raises(StreamfoldError, match="damaged"):
        StoredJob(tmp_path).rebuild(Ballast, 3)
    (tmp_path / "_metadata").write_bytes(store[0][:20])
    with pytest.raises(StreamfoldError, match="damaged"):
        StoredJob(tmp_path)
    write_savepoint(tmp_path, [store[0].replace(b"\n\x01\x00", b"\n\x02\x00", 1)])
    with pytest.raises(StreamfoldError, match="later Streamfold"):
        StoredJob(tmp_path)
    with pytest.raises(StreamfoldError, match="no savepoint"):
        StoredJob(tmp_path / "nowhere")


def test_a_savepoint_runs_no_code_unless_it_is_trusted(tmp_path):
    job = Job(source="-", models=("river:class=never_imported.Model",))
    store = Store()
    Journaled(Ballast, replace(ANY_LAUNCH, job=job), 0, store).apply(b"")
    write_savepoint(tmp_path, [store[0].replace(b"ballast\0", b"route\0\0\0", 1)])
    with pytest.raises(StreamfoldError, match="--trust"):
        save_models(tmp_path, tmp_path / "models")


@pytest.mark.parametrize("started_at", [1, 2, 3, 5, 16])
def test_shards_spread_evenly_at_the_first_parallelism_and_at_twice_that(started_at):
    shards = 2 * started_at
    keys = [shard_key(shard, shards) for shard in range(shards)]
    assert list(map(shard_of, keys)) == list(range(shards))
    for parallelism in (started_at, shards):
        for busy in range(1, shards + 1):
            held = Counter(key_group(key) * parallelism // KEY_GROUPS for key in keys[:busy])
            assert max(held.values()) == -(-busy // parallelism)


def test_a_block_takes_the_shortcut_only_to_a_listener_that_keeps_up(monkeypatch):
    monkeypatch.setattr(shortcut, "_WAIT_SECONDS", 0)
    address, sender = ("learn", 7), shortcut.Sender()
    blocks = [bytes([number]) * (8 << 20) for number in range(6)]
    sent = [sender.send(address, blocks[0])]
    shortcut.listen(address)
    # However much one input gives, the sender must not wait for tickets that have not left yet.
    for outputs in (blocks[1:4], blocks[4:5], blocks[5:]):
        sender.next_input()
        sent += [sender.send(address, block) for block in outputs]
    assert [len(each) < 100 for each in sent] == [False, True, True, True, True, False]
    assert [shortcut.receive(address, each) for each in sent] == blocks

    sender.next_input()
    ticket = sender.send(address, blocks[0])
    shortcut.leave(address)
    with pytest.raises(ConnectionError):
        shortcut.receive(address, ticket)


def test_the_exchange_gives_each_result_once_though_a_restart_cuts_them_anew(tmp_path):
    def rows(start, end):
        numbers = np.arange(start, end)
        columns = dict.fromkeys(("sample", "label", "predicted", "probabilities"), numbers)
        return [Predictions(model="m", role=0, classes=[], **columns)]

    worker, client, got = ExchangeFolder(tmp_path), ExchangeFolder(tmp_path), []
    rejection = Rejection(reason="bad", value=b"", size=0, line=1)
    for start, end in [(0, 4), (4, 9), (4, 6), (6, 12)]:
        worker.write_results("score", predictions=rows(start, end), before=[start])
        worker.write_results("route", rejections=[replace(rejection, line=start)])
        got += client.results()
    samples = [block[0].sample for block in got if isinstance(block, list)]
    assert np.concatenate(samples).tolist() == list(range(12))
    assert [each.line for each in got if isinstance(each, Rejection)] == [0, 4, 6]
