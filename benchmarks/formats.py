"""The same rows in each record format: decoding alone, and a whole job on either engine.

Run with `python -m benchmarks.formats`. A job's rate is taken from the Kafka timestamps of its
reports, over the last three quarters of the topic, so start-up is left out.
"""

import argparse
import io
import json
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import fastavro
import numpy as np
import polars as pl
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from benchmarks.flink.stack import samples
from benchmarks.tables import table, write_section
from streamfold.cluster.local.broker import Broker
from streamfold.cluster.local.standalone import FlinkCluster
from streamfold.schemas.blocks import Origins
from streamfold.schemas.job import Job
from streamfold.streams.formats.registry_schema import RegisteredSchema, header_of
from streamfold.streams.kafka.read_reports import decode_report
from streamfold.streams.kafka.reader import read_topic
from streamfold.streams.kafka.records import RecordFormat, infer_schema, parse_records
from streamfold.streams.kafka.writer import TopicWriter
from tests.operators import rig
from tests.streams.kafka.protos import message_classes
from tests.streams.kafka.servers import apicurio

DISTINCT = 1 << 15


def encodings(frame, registry):
    client, rows = SchemaRegistryClient({"url": registry}), frame.to_dicts()
    types = {name: "double" if kind.is_float() else "string" for name, kind in frame.schema.items()}

    def avro(subject, extra):
        fields = [{"name": name, "type": kind} for name, kind in (types | extra).items()]
        schema = {"type": "record", "name": "Row", "fields": fields}
        header = header_of(client.register_schema(subject, Schema(json.dumps(schema), "AVRO")))
        parsed = fastavro.parse_schema(schema)
        for row in rows:
            fastavro.schemaless_writer(body := io.BytesIO(), parsed, row)
            yield header + body.getvalue()

    fields = " ".join(f"{kind} {name} = {n};" for n, (name, kind) in enumerate(types.items(), 1))
    source = f'syntax = "proto3"; message Row {{ {fields} }}'
    message = message_classes(RegisteredSchema("PROTOBUF", source, {}))["Row"]
    header = header_of(client.register_schema("proto", Schema(source, "PROTOBUF"))) + b"\0"
    plain = rig.as_json(frame).to_list()
    return {
        "JSON": plain,
        "Avro": list(avro("avro", {})),
        "Protobuf": [header + message(**row).SerializeToString() for row in rows],
        "Avro, a record at a time": list(avro("odd", {"odd": ["null", "int", "string"]})),
        "JSON in a Debezium envelope": [b'{"before":null,"after":%s,"op":"c"}' % r for r in plain],
    }


def decoding_nanoseconds(records, job):
    schema, form, count = infer_schema(records, job), RecordFormat(job), len(records)
    origins = Origins(np.zeros(count, bool), np.zeros(count, np.int32), *[np.arange(count)] * 2)
    seconds = []
    for _ in range(7):
        started = time.process_time()
        assert len(parse_records(schema, records, origins, ("t", None), form)) == count
        seconds.append(time.process_time() - started)
    return 1e9 * min(seconds) / count


def rate(metrics, count):
    reports = read_topic(metrics)
    counts = np.array([decode_report(value).samples for value in reports["value"]])
    first = np.searchsorted(counts, count // 4)
    assert counts[-1] == count
    return (
        1000
        * (count - counts[first])
        / (reports["timestamp"][-1] - reports["timestamp"][int(first)])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=6_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="in turns; the best counts")
    parser.add_argument("--engines", nargs="*", default=["local", "flink"])
    parser.add_argument("--formats", nargs="*", default=["JSON", "Avro", "Protobuf"])
    parser.add_argument("--write", action="store_true", help="put the table in docs/formats.md")
    given = parser.parse_args()
    copies = given.records // DISTINCT
    count, frame = (
        copies * DISTINCT,
        samples(DISTINCT).with_columns(pl.col("class").cast(pl.String)),
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(folder / "kafka"))
        registry = stack.enter_context(apicurio(folder / "registry"))
        formats, rates = encodings(frame, registry), {}

        def job_on(name, **keys):
            keys |= {"schema_registry": registry, "bounded": True, "report_every": count // 32}
            source = f"kafka://{broker.address}/{name}"
            return Job(source=source, target="class", models=("hoeffding-tree",), **keys)

        for name in given.formats:
            with TopicWriter(job_on(name).source) as writer:
                writer.send(pl.concat([pl.Series(formats[name])] * copies))
        if "flink" in given.engines:
            cluster = stack.enter_context(FlinkCluster(folder / "flink"))
        for engine, turn, name in product(given.engines, range(given.repeats), given.formats):
            job = job_on(name, metrics=f"kafka://{broker.address}/{name}-{engine}-{turn}")
            if engine == "local":
                rig.locally(job)
            else:
                with rig.start(cluster, job) as running:
                    running.finish()
            found = rate(job.metrics + "-local" * (engine == "local"), count)
            rates[name, engine] = max(found, rates.get((name, engine), 0))
        rows = [
            [
                name,
                f"{np.mean(list(map(len, records))):.0f}",
                f"{decoding_nanoseconds(records, job_on('t')):,.0f}",
                *(
                    f"{rates[name, each]:,.0f}" if name in given.formats else ""
                    for each in given.engines
                ),
            ]
            for name, records in formats.items()
        ]
    header = ["Format", "Bytes", "Decoding, ns", *(f"Records/s, {each}" for each in given.engines)]
    print(text := table(header, rows))
    if given.write:
        write_section("formats.md", "formats", text)


if __name__ == "__main__":
    main()
