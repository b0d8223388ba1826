"""`streamfold jobs`."""

from datetime import UTC, datetime

import msgspec

from streamfold.cli.stack import AsJson
from streamfold.cli.submit import Cluster
from streamfold.cluster.extra import require_flink_extra


def jobs(cluster: Cluster, as_json: AsJson = False) -> None:
    """List the jobs on a cluster, with their state, lag, samples and last checkpoint."""
    require_flink_extra("`streamfold jobs`")
    from streamfold.cluster.client.job_list import list_jobs
    from streamfold.report.terminal import printable

    found = list_jobs(cluster)
    if as_json:
        print(msgspec.json.encode({"jobs": found}).decode())
        return
    rows = [["ID", "SOURCE", "STATE", "LAG", "SAMPLES", "LAST CHECKPOINT"]]
    for job in found:
        counts = ["-" if count is None else f"{count:,}" for count in (job.lag, job.samples)]
        taken = job.last_checkpoint
        age = f"{max(0, (datetime.now(UTC) - taken).total_seconds()):,.0f} s ago" if taken else "-"
        rows.append([job.id, job.source or "-", job.state, *counts, age])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
    for job in found:
        if job.problem:
            print(printable(f"{job.id}: {job.problem}"))
