"""The generators, and the command that writes them."""

import json

import numpy as np
import polars as pl
import pytest
from river.datasets import synth
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from typer.testing import CliRunner

from streamfold.cli.main import app
from streamfold.errors import StreamfoldError
from streamfold.streams.generators import GENERATORS, generate
from tests.streams.reading import content_of, read


def stream(spec, count, seed=1):
    return pl.concat(generate(spec, count, seed))


def share(frame, name):
    return (frame["class"] == name).mean()


def run(*arguments):
    result = CliRunner().invoke(app, ["generate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("name", GENERATORS)
def test_a_seed_fixes_the_stream_whatever_its_length(name):
    spec = f"{name}:drift=5000,width=2000,noise=0.1,imbalance=2"
    longer = stream(spec, 20_000)
    assert longer.height == 20_000 and longer.columns[-1] == "class"
    assert stream(spec, 17_001).equals(longer.head(17_001))
    assert not stream(spec, 100, seed=2).equals(longer.head(100))


def test_sea_drifts_abruptly_or_gradually():
    def follows(frame, threshold):
        return (frame["x1"] + frame["x2"] <= threshold) == (frame["class"] == "below")

    abrupt = stream("sea:drift=1000", 5000)
    for part, threshold in zip(abrupt.iter_slices(1000), (8, 9, 7, 9.5, 8), strict=True):
        assert follows(part, threshold).all()
    gradual = stream("sea:drift=40000,width=40000", 80_000)[40_000:]
    disputed = [
        part.filter((pl.col("x1") + pl.col("x2")).is_between(8, 9))
        for part in gradual.iter_slices(10_000)
    ]
    taken_over = [share(part, "below") for part in disputed]
    assert taken_over == pytest.approx([1 / 8, 3 / 8, 5 / 8, 7 / 8], abs=0.05)


def test_noise_and_imbalance():
    clean, noisy = stream("led", 20_000), stream("led:noise=0.2", 20_000)
    assert (clean["class"] != noisy["class"]).mean() == pytest.approx(0.2, abs=0.01)
    rare = stream("hyperplane:imbalance=19", 20_000)
    assert share(rare, "c2") == pytest.approx(0.05, abs=0.006)
    assert share(stream("fraud:share=0.01", 50_000), "fraud") == pytest.approx(0.01, abs=0.002)


@pytest.mark.parametrize("function", [1, 2, 3, 4, 6, 7, 8, 9, 10])
def test_agrawal_groups_are_rivers(function):
    frame = stream(f"agrawal:function={function}", 3000)
    people = frame.drop("class").select(pl.all().to_physical())
    rule = synth.Agrawal()._classification_functions[function - 1]
    # River numbers group A as 1 in the first six functions, and as 0 in the others.
    groups = "BA" if function <= 6 else "AB"
    assert [groups[rule(*person)] for person in people.rows()] == frame["class"].to_list()


def test_agrawal_function_five():
    """River is no oracle for this one: it tests the salary where the loan is meant."""

    def in_a(age, salary, loan):
        if age < 40:
            return 100 <= loan <= 300 if 50 <= salary <= 100 else 200 <= loan <= 400
        if age < 60:
            return 200 <= loan <= 400 if 75 <= salary <= 125 else 300 <= loan <= 500
        return 300 <= loan <= 500 if 25 <= salary <= 75 else 100 <= loan <= 300

    frame = stream("agrawal:function=5", 3000)
    people = frame.select("age", pl.col("salary", "loan") / 1000).rows()
    assert [in_a(*person) for person in people] == (frame["class"] == "A").to_list()


def test_led_is_as_hard_as_breiman_says():
    def lit(frame):
        return frame.drop("class").select(pl.all().to_physical()).to_numpy()

    perfect = stream("led:flip=0,irrelevant=0", 500).unique().sort("class")
    assert lit(perfect).sum(axis=1).tolist() == [6, 2, 5, 5, 4, 5, 6, 3, 7, 6]
    faulty = stream("led", 20_000)
    nearest = (lit(faulty)[:, None, :7] != lit(perfect)).sum(axis=2).argmin(axis=1)
    # The best possible error is 0.26.
    digits = faulty["class"].to_physical().to_numpy()
    assert (nearest == digits).mean() == pytest.approx(0.74, abs=0.015)


@pytest.mark.parametrize(
    ("still", "moving", "model"),
    [
        ("hyperplane:speed=0", "hyperplane:speed=0.03", LogisticRegression(C=100)),
        ("hyperplane:speed=0", "hyperplane:speed=0,drift=20000", LogisticRegression(C=100)),
        ("rbf", "rbf:speed=0.1", KNeighborsClassifier()),
    ],
)
def test_a_model_of_the_start_goes_stale_only_under_drift(still, moving, model):
    def late_accuracy(spec):
        frame = stream(spec, 30_000)
        X, y = frame.drop("class").to_numpy(), frame["class"].to_physical().to_numpy()
        return model.fit(X[:2000], y[:2000]).score(X[-1000:], y[-1000:])

    assert late_accuracy(still) > 0.88 > late_accuracy(moving)


@pytest.mark.parametrize("name", ["hyperplane", "rbf"])
def test_wide_streams_with_many_classes(name):
    schema, block = read(f"generate:{name}:features=500,nominal=400,classes=40,samples=600")
    assert (schema.shape, len(block)) == ((100, 400, 0), 600)
    assert len(block.labels.names) > 35


def test_topics_change_their_words():
    frame = stream("topics:drift=2000,focus=1", 4000).filter(pl.col("class") == "sport")
    before, after = (set(" ".join(part["text"]).split()) for part in (frame[:400], frame[-400:]))
    assert len(before) == len(after) == 100
    assert len(before & after) < 50


@pytest.mark.parametrize(
    ("spec", "message"),
    [("see", "Did you mean 'sea'"), ("sea:width=5", "width cannot"), ("rbf:nominal=11", "nominal")],
)
def test_a_bad_spec_is_refused_at_once(spec, message):
    with pytest.raises(StreamfoldError, match=message):
        generate(spec)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "jsonl", "arff", "parquet"])
@pytest.mark.parametrize(("name", "keys"), [("agrawal", {}), ("topics", {"text": ("text",)})])
def test_every_format_holds_the_same_stream(name, keys, suffix, tmp_path):
    # 17,000 samples are two batches.
    path, count = tmp_path / f"stream.{suffix}", 17_000 if name == "agrawal" else 500
    run(name, path, "--samples", count, "--seed", 5)
    _, expected = read(f"generate:{name}:samples={count}", seed=5, **keys)
    assert content_of(read(path, target="class", **keys)[1]) == content_of(expected)


def test_the_command_lists_generators_and_writes_to_standard_output():
    assert all(name in run() for name in ("hyperplane", "imbalance"))
    assert run("sea:samples=3") == stream("sea", 3).write_csv()


@pytest.mark.cluster
def test_delayed_labels_go_to_a_topic_of_their_own(kafka, topic):
    from kafka import KafkaConsumer, TopicPartition

    def records(topic):
        consumer, partition = KafkaConsumer(bootstrap_servers=kafka), TopicPartition(topic, 0)
        consumer.assign([partition])
        consumer.seek_to_beginning()
        found = [next(consumer) for _ in range(consumer.end_offsets([partition])[partition])]
        consumer.close()
        return [json.loads(r.value) for r in found], np.array([r.timestamp for r in found])

    name, expected = topic.rpartition("/")[2], stream("fraud", 3000)
    run("fraud:samples=3000", topic)
    assert records(name)[0] == expected.to_dicts()

    late = ["--labels", f"{topic}-labels", "--label-delay", 500, "--only-label", "fraud"]
    run("fraud:samples=3000", f"{topic}-calls", "--rate", 10_000, *late)
    (calls, call_times), (labels, label_times) = map(records, [f"{name}-calls", f"{name}-labels"])
    frauds = expected.with_row_index().filter(pl.col("class") == "fraud")
    assert calls == expected.drop("class").to_dicts()
    assert labels == frauds.select("id", label="class").to_dicts()
    assert (label_times >= call_times[np.minimum(frauds["index"].to_numpy() + 500, 2999)]).all()
