"""`streamfold generate`."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from streamfold.cluster.extra import require_flink_extra
from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job, is_topic
from streamfold.schemas.job_file import load_job


def generate(
    spec: Annotated[
        str | None,
        typer.Argument(metavar="SPEC", help="Such as sea:drift=25000. With none, list them all."),
    ] = None,
    destination: Annotated[
        str,
        typer.Argument(
            metavar="FILE|kafka://HOST:PORT/TOPIC",
            help="A .csv, .tsv, .jsonl, .arff or .parquet file, a topic, or - for standard output.",
        ),
    ] = "-",
    samples: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many; by default, as the SPEC says.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes the stream.")] = 1,
    rate: Annotated[
        float | None, typer.Option(min=0.001, metavar="N", help="Samples a second, to a topic.")
    ] = None,
    partitions: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="For a topic yet to be created.")
    ] = 1,
    labels: Annotated[
        str | None, typer.Option(metavar="kafka://...", help="Send the labels to this topic.")
    ] = None,
    label_delay: Annotated[
        int, typer.Option(min=0, metavar="N", help="Samples between a sample and its label.")
    ] = 1000,
    only_label: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Send the labels of this class alone.")
    ] = None,
    job_file: Annotated[
        Path | None, typer.Option("--job", metavar="JOB.toml", help="Use its [kafka] table.")
    ] = None,
) -> None:
    """Write a synthetic stream, with drift, noise and imbalance, to a file or a topic."""
    from streamfold.report.terminal import print_options, print_status
    from streamfold.streams import generators
    from streamfold.streams.generators.files import frame_records, write_file

    if spec is None:
        for name, kind in generators.GENERATORS.items():
            print_options(name, (inspect.getdoc(kind) or "").partition("\n")[0], kind.options_type)
        return
    count = samples or generators.stream_length(spec)
    frames = generators.generate(spec, count, seed)
    if only_label is not None and labels is None:
        raise StreamfoldError("--only-label needs --labels, the topic for the labels.")
    if not is_topic(destination):
        if rate is not None or labels is not None:
            raise StreamfoldError("--rate and --labels need a topic: kafka://HOST:PORT/TOPIC.")
        write_file(frames, destination)
    else:
        require_flink_extra("writing to Kafka")
        from streamfold.streams.generators import delayed_labels
        from streamfold.streams.kafka.fill import produce

        security = (load_job(job_file, source=destination) if job_file else Job(source=spec)).kafka
        if labels is None:
            records = map(frame_records, frames)
            produce(records, destination, security, partitions=partitions, rate=rate)
        else:
            delayed = delayed_labels.DelayedLabels(labels, label_delay, only_label)
            delayed_labels.produce_both(frames, destination, delayed, security, partitions, rate)
    if destination != "-":
        print_status(f"{count:,} samples written to {destination}")
