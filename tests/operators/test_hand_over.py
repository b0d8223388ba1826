"""How blocks and results travel besides Flink's own channels."""

from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from streamfold.operators import exchange, shortcut
from streamfold.operators.exchange import ExchangeFolder
from streamfold.operators.state.keys import KEY_GROUPS, key_group, shard_key, shard_of
from streamfold.schemas.blocks import Predictions
from streamfold.schemas.messages import Rejection


@pytest.mark.parametrize("shards", [1, 2, 3, 5, 16, 512])
def test_each_subtask_gets_one_shard(shards):
    keys = [shard_key(shard, shards) for shard in range(shards)]
    assert list(map(shard_of, keys)) == list(range(shards))
    assert max(Counter(key_group(key) * shards // KEY_GROUPS for key in keys).values()) == 1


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


def test_the_exchange_forgets_old_rejections(tmp_path, monkeypatch):
    monkeypatch.setattr(exchange, "_REJECTIONS_REMEMBERED", 10)
    folder = ExchangeFolder(tmp_path)

    def passed(lines):
        rejections = [Rejection(reason="bad", value=b"", size=0, line=line) for line in lines]
        folder.write_results("route", rejections=rejections)
        return [each.line for each in folder.results()]

    assert passed(range(100)) == list(range(100))
    assert passed([95, 99, 100, 0]) == [100, 0]
