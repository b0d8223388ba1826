"""Card payments with chargebacks as their only labels, beside the same job with every label."""

import argparse
import lzma
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka.admin import AdminClient, NewTopic
from sklearn.metrics import average_precision_score

from benchmarks.tables import table, write_section
from streamfold import evaluate
from streamfold.cluster.local.broker import Broker
from streamfold.streams.kafka.writer import TopicWriter

CARDS = Path(__file__).parents[2] / "shared" / "data" / "cards.csv.xz"
MODELS = ["logistic", "hoeffding-tree", "arf"]
PARTITIONS = 6
DAY = 86_400_000


def payments():
    """In the order in which a job merges them, so that a row's place is its sample number."""
    cards = pl.read_csv(lzma.decompress(CARDS.read_bytes()), try_parse_dates=True)
    partition = pl.col("customer").str.slice(1).cast(int) % PARTITIONS
    cards = cards.with_columns(pl.col("time").dt.epoch("ms"), partition=partition)
    return cards.sort("time", "partition", maintain_order=True)


@contextmanager
def topic_of(broker, frame, columns, partitions):
    """A topic whose timestamps are the frame's times. They are years old, so it keeps them all."""
    admin, name = AdminClient({"bootstrap.servers": broker}), f"cards-{uuid.uuid4().hex[:8]}"
    admin.create_topics([NewTopic(name, partitions, config={"retention.ms": "-1"})])[name].result()
    try:
        with TopicWriter(url := f"kafka://{broker}/{name}") as writer:
            for partition in range(partitions):
                own = frame.filter(pl.col("partition") % partitions == partition).sort("time", "id")
                records = own.select(pl.struct(*columns).struct.json_encode()).to_series()
                writer.write(records, timestamps=own["time"].to_numpy(), partition=partition)
        yield url
    finally:
        admin.delete_topics([name])[name].result()


def second_half(cards, samples, labels, folder, **keys):
    """Each model's average precision and mean score."""
    path = folder / "predictions.csv"
    keys |= {"id": "id", "label_wait": "7d", "bounded": True, "predictions": str(path)}
    report = evaluate(samples, MODELS, target="fraud", labels=labels, **keys).report
    assert (report.samples, report.counts.unmatched_labels) == (len(cards), 0), report.counts
    rows = pl.read_csv(path, columns=["sample", "model", "p_1"], schema_overrides={"p_1": float})
    figures = {}
    for model in MODELS:
        scores = rows.filter(pl.col("model") == model).sort("sample")["p_1"][len(cards) // 2 :]
        figures[model] = (
            average_precision_score(cards["fraud"][len(cards) // 2 :], scores),
            scores.mean(),
        )
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", help="a broker's HOST:PORT; by default one is started")
    parser.add_argument("--engine", choices=["flink", "local"], default="flink")
    parser.add_argument("--write", action="store_true", help="put the table in docs/validation.md")
    given = parser.parse_args()

    cards = payments()
    delays = np.random.default_rng(1).integers(2 * DAY, 7 * DAY, len(cards))
    chargebacks = cards.with_columns(time=pl.col("time") + delays).filter(pl.col("fraud") == 1)
    every_label = cards.with_columns(time=pl.col("time") + 7 * DAY)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = given.kafka or stack.enter_context(Broker(folder / "kafka")).address
        label = ["id", pl.col("fraud").alias("label")]
        samples, only_frauds, all_labels = (
            stack.enter_context(topic_of(broker, *topic))
            for topic in (
                (cards, ["id", "customer", "terminal", "amount"], PARTITIONS),
                (chargebacks, label, 1),
                (every_label, label, 1),
            )
        )
        sparse = second_half(
            cards, samples, only_frauds, folder, unlabelled="0", engine=given.engine
        )
        complete = second_half(cards, samples, all_labels, folder, engine="local")

    rate = cards["fraud"][len(cards) // 2 :].mean()
    header = ["Model", "Average precision", "With every label", "Mean score ÷ fraud rate"]
    rows = [
        [f"`{model}`", f"{precision:.3f}", f"{complete[model][0]:.3f}", f"{score / rate:.2f}"]
        for model, (precision, score) in sparse.items()
    ]
    print(text := table(header, rows))
    if given.write:
        write_section("validation.md", "chargebacks", text)


if __name__ == "__main__":
    main()
