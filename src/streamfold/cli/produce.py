"""`streamfold produce`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streamfold.cli.options import with_job_keys
from streamfold.cluster.extra import require_kafka_extra
from streamfold.schemas.job_file import make_job, read_job_file


@with_job_keys("header", "delimiter", "decimal", "sheet")
def produce(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="Any file that `run` reads, or - for standard input."),
    ],
    topic: Annotated[str, typer.Argument(metavar="kafka://HOST:PORT/TOPIC")],
    partitions: Annotated[
        int,
        typer.Option(min=1, max=10_000, metavar="N", help="For a topic that has to be created."),
    ] = 1,
    rate: Annotated[
        float | None, typer.Option(min=0.001, metavar="N", help="Records a second.")
    ] = None,
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] = "none",
    schema_registry: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Write Avro, and register its schema here."),
    ] = None,
    job_file: Annotated[
        Path | None,
        typer.Option(
            "--job", metavar="JOB.toml", help="Use its [kafka] table, registry and column types."
        ),
    ] = None,
    **options: Any,
) -> None:
    """Write a file's rows to a topic, each as one JSON object or Avro record."""
    require_kafka_extra("`streamfold produce`")
    from streamfold.report.terminal import print_status
    from streamfold.streams.formats.json.export import export_json
    from streamfold.streams.kafka import fill
    from streamfold.streams.kafka.address import parse_topic

    destination = parse_topic(topic)
    given = {key: value for key, value in options.items() if value is not None}
    job = make_job((read_job_file(job_file) if job_file else {}) | given | {"source": file})
    records = export_json(file, job)
    if url := schema_registry or job.schema_registry:
        from streamfold.streams.formats.avro_export import export_avro
        from streamfold.streams.kafka.registry import Registry, when_registry_answers

        registry, subject = Registry(url, job.kafka.registry), f"{destination.name}-value"
        records = export_avro(
            records,
            lambda schema: when_registry_answers(lambda: registry.register(subject, schema)),
        )
    count = fill.produce(
        records, topic, job.kafka, partitions=partitions, rate=rate, compression=compression
    )
    print_status(f"{count:,} records written to {destination}")
