"""A job's gauges, as Prometheus gets them."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from streamfold import StreamfoldError, evaluate
from streamfold.cluster.local.processes import Child, free_port
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.schemas.job import Job
from tests.cluster.tools import STREAMFOLD, eventually, family, listening_hosts
from tests.operators import rig

pytestmark = pytest.mark.cluster

FOLDER = Path(__file__).parents[2] / "docker" / "prometheus"
STREAM = rig.generated("agrawal", 30_000)
NULLED = STREAM[20_000:].with_columns(salary=pl.lit(None))
SPEC = "hoeffding-tree:grace=100"


@pytest.fixture
def local_run(topic, tmp_path):
    """The port of a live run on the local engine."""
    rig.produce(topic, STREAM[:20_000])
    command = [STREAMFOLD, "run", topic, "--engine", "local", "--target", "class", "--model", SPEC]
    command += ["--prometheus", str(port := free_port()), "--checkpoints", str(tmp_path)]
    with Child(command, tmp_path / "run.log") as child:
        eventually(lambda: child.process.poll() is not None or scrape(port))
        assert listening_hosts(family(child.process.pid)) == {"127.0.0.1"}
        yield port


def scrape(port):
    with suppress(requests.ConnectionError):
        families = text_string_to_metric_families(requests.get(f"http://127.0.0.1:{port}").text)
        return {
            (
                each.name,
                *(value for key, value in sorted(each.labels.items()) if key != "run"),
            ): each.value
            for family in families
            for each in family.samples
        }


def test_a_local_run_serves_its_gauges(topic, local_run):
    rig.produce(topic, NULLED)
    gauges = eventually(lambda: (got := scrape(local_run))["streamfold_samples",] == 30_000 and got)
    window = evaluate(pl.concat([STREAM[:20_000], NULLED]), SPEC).report.models[SPEC].window
    assert gauges["streamfold_window_score", "kappa", SPEC] == window.kappa
    assert (gauges["streamfold_alert", "salary", "missing"], gauges["streamfold_lag",]) == (1, 0)
    for address, cause in ((local_run, "already in use"), ("nine", "PORT or HOST:PORT")):
        with pytest.raises(StreamfoldError, match=cause):
            evaluate(STREAM[:9], "majority", prometheus=address)


@pytest.mark.long
def test_prometheus_scrapes_both_engines_and_a_nulled_column_fires(topic, local_run, tmp_path):
    subprocess.run(["promtool", "check", "rules", FOLDER / "rules.yaml"], check=True)
    flink, web = free_port(), f"127.0.0.1:{free_port()}"
    targets = [{"targets": [f"127.0.0.1:{port}" for port in (flink, local_run)]}]
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(FOLDER / "rules.yaml")],
        "scrape_configs": [{"job_name": "all", "static_configs": targets}],
    }
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    command = ["prometheus", f"--config.file={tmp_path}/prometheus.yaml"]
    command += [f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={web}"]

    def query(expression):
        answer = requests.get(f"http://{web}/api/v1/query", {"query": expression}).json()
        return [float(each["value"][1]) for each in answer["data"]["result"]]

    with (
        Child(command, tmp_path / "prometheus.log"),
        FlinkCluster(tmp_path / "flink", prometheus=flink) as cluster,
        rig.start(cluster, Job(source=topic, target="class", models=(SPEC,))) as running,
    ):
        running.until(lambda: query("streamfold_samples") == [20_000] * 2)
        assert listening_hosts(family(cluster.taskmanagers[0].pid)) == {"127.0.0.1"}
        assert query("ALERTS") == []
        rig.produce(topic, NULLED)
        fired = 'ALERTS{alertname="StreamfoldAlert", alertstate="firing", column="salary"}'
        running.until(
            lambda: query(fired) == [1, 1] and query("streamfold_samples") == [30_000] * 2
        )
        one, other = query(f'streamfold_window_score{{model="{SPEC}", metric="kappa"}}')
        assert one == pytest.approx(other, abs=1e-6)
        for panel in json.loads((FOLDER / "dashboard.json").read_text())["panels"]:
            expression = panel["targets"][0]["expr"].replace("$metric", "accuracy")
            assert len(query(expression)) >= 2, expression
