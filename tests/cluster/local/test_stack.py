import os
import signal
import socket
import subprocess
import sys

import polars as pl
import pytest

from streamfold.cluster.client.rest import FlinkRest
from streamfold.cluster.local import standalone
from streamfold.cluster.local.processes import Child, Service, free_port
from streamfold.cluster.local.scratch import scratch_folder
from streamfold.errors import StreamfoldError
from streamfold.streams.kafka.fill import produce
from streamfold.streams.kafka.reader import read_topic
from tests.cluster.tools import alive, answer, eventually, family, listening_hosts


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFOLD_STATE", str(tmp_path / "the state"))


def pids_of(status):
    return [status["pids"]["broker"], status["pids"]["jobmanager"], *status["pids"]["taskmanagers"]]


@pytest.mark.cluster
def test_up_starts_what_is_missing_and_down_ends_it_all():
    assert pids_of(answer("stack", "status")) == [None, None]
    try:
        first = answer("stack", "up", "--taskmanagers", 2)
        assert answer("stack", "up") == first == answer("stack", "status")
        assert FlinkRest(first["flink"]).get("overview")["taskmanagers"] == 2
        assert listening_hosts(family(*pids_of(first))) == {"127.0.0.1"}
        limits = {"-Xmx2176m", "-XX:MaxDirectMemorySize=768m", "-XX:MaxMetaspaceSize=256m"}
        assert limits <= set(family(pids_of(first)[2])[0].cmdline())
        produce([pl.Series([b"kept"])], topic := f"kafka://{first['kafka']}/t")

        broker, jobmanager, dying, surviving = pids_of(first)
        for pid in (broker, dying):
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: pids_of(answer("stack", "status")) == [None, jobmanager, surviving])
        second = answer("stack", "up")
        assert len(alive(processes := family(*pids_of(second)))) == 4
        assert {jobmanager, surviving} == set(pids_of(first)) & set(pids_of(second))
        assert read_topic(topic)["value"].to_list() == [b"kept"]
    finally:
        assert pids_of(answer("stack", "down")) == [None, None]
    assert not alive(processes)


@pytest.mark.cluster
def test_a_cluster_that_loses_a_race_for_its_port_takes_another(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as rival:
        lost = [rival.getsockname()[1]]
        monkeypatch.setattr(
            standalone, "free_port", lambda *ports: lost.pop() if lost else free_port(*ports)
        )
        with standalone.FlinkCluster(tmp_path) as cluster:
            assert FlinkRest(cluster.url).get("overview")["taskmanagers"] == 1


@pytest.mark.cluster
def test_a_failed_start_names_its_cause_and_leaves_nothing(tmp_path):
    cluster = standalone.FlinkCluster(
        tmp_path, detached=True, settings={"heartbeat.timeout": "soon"}
    )
    with pytest.raises(StreamfoldError, match=r"ended as it started: .*(soon|number)"):
        cluster.start()
    assert cluster.jobmanager.pid is cluster.taskmanagers[0].pid is None


def test_a_service_is_known_by_its_own_mark_alone(tmp_path):
    service = Service(tmp_path, "broker", detached=True)
    other = Service(tmp_path / "other", "broker", detached=True)
    command = [sys.executable, "-c", "import time; time.sleep(600)", other.mark]
    with Child(command, tmp_path / "log") as bystander:
        eventually(lambda: other.pid == bystander.process.pid)
        assert service.pid is None
        service.kill()
        assert bystander.process.poll() is None


def test_scratch_left_by_a_killed_run_is_deleted_and_a_live_ones_is_not():
    code = (
        "import os; from streamfold.cluster.local.scratch import scratch_folder\n"
        "with scratch_folder(): os._exit(0)"
    )
    with scratch_folder() as live:
        subprocess.run([sys.executable, "-c", code], check=True)
        assert len(list(live.parent.iterdir())) == 2
        with scratch_folder() as new:
            assert set(live.parent.iterdir()) == {live, new}
