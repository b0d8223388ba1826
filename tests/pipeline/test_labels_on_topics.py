"""Whole runs on real topics, whose timestamps lie in the last few hours so that they are kept."""

import time

import numpy as np
import polars as pl
import pytest

from streamfold import evaluate

pytestmark = pytest.mark.cluster

SECOND, HOUR = 1000, 3_600_000
START = (int(time.time()) - 30 * 3600) * SECOND
ON_TOPICS = {"target": "y", "id": "id", "engine": "local", "bounded": True}


def produce(url, frame, times, partitions=1):
    """Row n goes to partition n modulo `partitions`."""
    from streamfold.streams.kafka.writer import TopicWriter

    records = frame.select(pl.struct(pl.all()).struct.json_encode()).to_series()
    with TopicWriter(url, partitions=partitions) as writer:
        for partition in range(partitions):
            own = slice(partition, None, partitions)
            writer.write(records[own], timestamps=times[own], partition=partition)


def payments(count, gap):
    """A twentieth are frauds, which have the larger amounts."""
    random = np.random.default_rng(1)
    frauds = random.random(count) < 0.05
    return pl.DataFrame(
        {
            "id": np.arange(count),
            "time": START + gap * np.arange(count),
            "card": random.choice([f"c{n}" for n in range(200)], count),
            "amount": (random.normal(0, 1, count) + 2 * frauds).round(3),
            "y": frauds.astype(int),
        }
    )


def with_chargebacks(frame):
    """They come 2 to 7 hours late."""
    delays = np.random.default_rng(2).integers(2 * HOUR, 7 * HOUR, len(frame))
    return frame.with_columns(known=pl.when(pl.col("y") == 1).then(pl.col("time") + delays))


def test_chargebacks_alone_do_not_make_every_payment_look_like_fraud(topic, tmp_path):
    frame, path = with_chargebacks(payments(8000, 10 * SECOND)), tmp_path / "p.csv"
    frauds = frame.drop_nulls("known").sort("known")
    produce(topic, frame.select("id", "amount"), frame["time"].to_numpy(), 3)
    produce(labels := f"{topic}-labels", frauds.select("id", label="y"), frauds["known"].to_numpy())
    keys = {"labels": labels, "unlabelled": "0", "label_wait": 7 * 3600, "predictions": str(path)}
    evaluate(topic, "logistic", **ON_TOPICS, **keys)
    scores = pl.read_csv(path, schema_overrides={"p_1": float})["p_1"].drop_nulls()
    assert len(scores) > 5000
    assert (scores > 0.5).mean() < 0.05
    assert 1 / 1.5 < scores[-4000:].mean() / 0.05 < 1.5


def test_one_timestamp_far_ahead_costs_no_sample_its_score(topic):
    frame = payments(5000, SECOND)
    times = frame["time"].to_numpy(writable=True)
    produce(labels := f"{topic}-labels", frame.select("id", label="y"), times + 60 * SECOND)
    times[160] += 2 * HOUR
    produce(topic, frame.select("id", "amount"), times, 3)
    report = evaluate(topic, "logistic", **ON_TOPICS, labels=labels, label_wait=600).report
    assert report.models["logistic"].folds[0].tested == 5000 - 61
    assert (report.counts.warm_up, report.counts.time_outliers, report.counts.late) == (61, 1, 0)


def test_a_backfill_on_topics_gives_the_result_of_a_file_with_label_times(topic, tmp_path):
    frame, path = with_chargebacks(payments(6000, 10 * SECOND)), tmp_path / "payments.csv"
    frame.write_csv(path)
    keys = {"time": "time", "label_time": "known", "label_wait": "7h", "unlabelled": "0"}
    keys |= {"entities": ["card"], "models": "logistic"}
    from_file = evaluate(path, target="y", id="id", **keys).report

    # The timestamps say only when the records were produced.
    frauds, now = frame.drop_nulls("known").sort("known"), np.full(6000, START + 29 * HOUR)
    produce(labels := f"{topic}-labels", frauds.select("known", payment="id"), now[: len(frauds)])
    produce(topic, frame.drop("y", "known"), now + 1, 6)
    keys |= {"labels": labels, "label_id": "payment", "label_value": "1"}
    from_topics = evaluate(topic, **ON_TOPICS, **keys).report
    assert (from_topics.models, from_topics.counts) == (from_file.models, from_file.counts)
    assert from_file.models["logistic"].folds[0].tested > 3000
