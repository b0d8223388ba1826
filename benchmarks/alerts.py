"""What alerts and the ranking of features cost beside one tree, and how often alerts are false."""

import argparse
import copy
import time
from contextlib import ExitStack
from itertools import cycle, permutations
from unittest import mock

from benchmarks.tables import table, write_section
from streamfold.alerts.baselines import BaselineMonitor
from streamfold.alerts.monitor import StreamMonitor
from streamfold.pipeline.learn import Shard
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.monitors import Monitors
from streamfold.pipeline.route.router import Router
from streamfold.pipeline.score import Scorer
from streamfold.schemas.job import Job
from streamfold.streams.sources import open_file

STREAMS = {
    "sea": "sea:samples=10000000,noise=0.1",
    "agrawal": "agrawal:samples=5000000",
    "rbf, 100 features": "rbf:samples=1000000,features=100",
}
# What is taken out of the pipeline, to time it without each part.
WITHOUT = {
    "nothing": [],
    "alerts": [
        (Monitors, "watch", lambda *_: None),
        (StreamMonitor, "watch_block", lambda *_: None),
        (StreamMonitor, "add_alerts", lambda *_: None),
        (BaselineMonitor, "process", lambda *arguments: [[]] * len(arguments[-1])),
    ],
    "ranking": [(Monitors, "rank_features", lambda *_: None)],
}


class Pipeline:
    def __init__(self, plan, replacements):
        self._replacements = replacements
        with self._patched():
            self.router = Router(plan, "alerts", 1)
        self._shard, self._scorer = Shard(plan, 0), Scorer(plan)
        self.seconds, self.reports_with_alerts = 0.0, 0

    def process(self, packed):
        packed = copy.deepcopy(packed)
        with self._patched():
            start = time.thread_time()
            blocks = self.router.process(packed).blocks
            scored = [self._scorer.score([self._shard.process(block)]) for block in blocks]
            self.seconds += time.thread_time() - start
        self.reports_with_alerts += sum(bool(r.marker.alerts) for s in scored for r in s.reports)

    def _patched(self):
        patches = ExitStack()
        for replacement in self._replacements:
            patches.enter_context(mock.patch.object(*replacement))
        return patches


def measure(spec):
    """Give each block to every pipeline, in a changing order, so that they share any noise."""
    job = Job(source=f"generate:{spec}", models=("hoeffding-tree",))
    source = open_file(job)
    pipelines = [Pipeline(Plan(job, source.schema), parts) for parts in WITHOUT.values()]
    for packed, order in zip(source.blocks(), cycle(permutations(pipelines)), strict=False):
        for pipeline in order:
            pipeline.process(packed)
    return pipelines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update docs/alerts.md")
    arguments, rows = parser.parse_args(), []
    # The kernels are compiled here, outside the timings.
    measure("agrawal:samples=20000")
    for name, spec in STREAMS.items():
        whole, *others = measure(spec)
        samples = whole.router.samples
        cells = [f"{samples:,}", whole.reports_with_alerts, f"{whole.seconds / samples * 1e9:,.0f}"]
        rows.append([name, *cells, *(f"{1 - o.seconds / whole.seconds:.1%}" for o in others)])
    header = ["Stable stream", "Samples", "Reports with an alert", "ns a sample"]
    print(text := table([*header, "Alerts", "Feature ranking"], rows))
    if arguments.write:
        write_section("alerts.md", "alerts", text)


if __name__ == "__main__":
    main()
