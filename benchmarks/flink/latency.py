"""From a sample that is due to be produced to its prediction at a consumer, both in kafka-python.

The samples are labelled, so the model goes on learning, and checkpoints are on.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks.flink.stack import new_stack, samples
from benchmarks.tables import table, write_section
from streamfold.schemas.job import Job
from streamfold.streams.kafka.address import parse_topic
from tests.operators import rig

RATE = 1000
WARM_UP_SECONDS = 5
# A model, and how many samples it learns beforehand. The last tree splits at every chance.
CASES = {
    "auto": 10_000,
    "hoeffding-tree": 10_000,
    "hoeffding-tree:grace=10,tie=1,delta=0.5,memory=64": 3_300_000,
}


def send(url, values, start):
    topic = parse_topic(url)
    producer = KafkaProducer(bootstrap_servers=topic.servers, linger_ms=2)
    for number, value in enumerate(values):
        time.sleep(max(0, start + number / RATE - time.time()))
        producer.send(topic.name, value)
    producer.close()


def measure(stack, spec, learnt, seconds):
    count, source = RATE * (WARM_UP_SECONDS + seconds), stack.new_topic()
    frame = samples(learnt + count)
    stack.append(source, frame[:learnt])
    job = Job(source=source, target="class", models=(spec,), predictions=stack.new_topic())
    with rig.start(stack.cluster, job) as running, ThreadPoolExecutor() as pool:
        size = running.report_where(lambda report: report.samples == learnt).sizes[spec].bytes
        answers = parse_topic(job.predictions)
        consumer = KafkaConsumer(bootstrap_servers=answers.servers, consumer_timeout_ms=60_000)
        consumer.assign([partition := TopicPartition(answers.name, 0)])
        consumer.seek(partition, learnt)
        start = time.time() + 1
        sending = pool.submit(send, source, rig.as_json(frame[learnt:]).to_list(), start)
        waits = []
        for number, answer in zip(range(count), consumer, strict=False):
            waits.append(time.time() - (start + number / RATE))
            assert answer.key == b"0-%d" % (learnt + number)
        sending.result()
        consumer.close()
    assert len(waits) == count
    quantiles = np.quantile(waits[RATE * WARM_UP_SECONDS :], [0.5, 0.99, 1])
    return [
        f"`{spec}`",
        f"{size / 1e6:.0f}" if size >= 1e6 else "under 1",
        *(f"{1000 * wait:.0f}" for wait in quantiles),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=40, help="of measuring, for each model")
    parser.add_argument("--write", action="store_true", help="put the table in docs/flink.md")
    parser.add_argument("--model", action="append", choices=CASES, help="only this case")
    given = parser.parse_args()
    with new_stack() as stack:
        rows = [measure(stack, spec, CASES[spec], given.seconds) for spec in given.model or CASES]
    print(text := table(["Model", "Size, MB", "Median, ms", "p99, ms", "Longest, ms"], rows))
    if given.write:
        write_section("flink.md", "latency", text)


if __name__ == "__main__":
    main()
