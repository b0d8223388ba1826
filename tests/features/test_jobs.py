"""Derived features in whole jobs, on files and frames."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import average_precision_score

from streamfold import evaluate
from streamfold.streams.generators import generate
from tests.shared_data import shared_stream

ENTITIES = {"id": "id", "time": "time", "entities": ("customer", "terminal"), "target": "class"}
REPLAYED = {"label_time": "reported", "label_wait": "7d"}
DELAYED = {"delay": "2d", "ignore": ("reported",)}
HOUR = 3_600_000


@pytest.fixture(scope="module")
def payments():
    frame = pl.concat(generate("payments:customers=100", 6000))
    return frame.with_columns(pl.col("class").cast(pl.String))


@pytest.fixture
def predictions(tmp_path):
    def run(source, model="logistic", **keys):
        path = tmp_path / "predictions.csv"
        evaluate(source, model, predictions=str(path), **keys)
        return pl.read_csv(path, infer_schema=False)

    return run


def flipped(frame, rows):
    other = pl.col("class").replace({"fraud": "genuine", "genuine": "fraud"})
    return frame.with_columns(pl.when(rows).then(other).otherwise("class").alias("class"))


def scores(predictions):
    return predictions.select("id", "prediction", "p_fraud")


@pytest.mark.parametrize("validation", ["prequential", "cross:k=3", "chunks:size=300"])
def test_later_rows_and_unknown_labels_change_no_earlier_prediction(
    payments, predictions, validation
):
    keys = ENTITIES | DELAYED | {"validation": validation}
    time, cut = pl.col("time").str.to_datetime("%+").dt.epoch("ms"), 4000
    now = payments.select(time)[cut - 1, 0]
    changed = flipped(payments, time > now - 48 * HOUR).with_columns(
        amount=pl.when(time > now).then(999.0).otherwise("amount"),
        terminal=pl.when(time > now).then(pl.lit("t1")).otherwise("terminal"),
    )
    before, after = (scores(predictions(frame, **keys)) for frame in (payments, changed))
    assert before[:cut].equals(after[:cut])
    assert not before[cut : cut + 5].equals(after[cut : cut + 5])


def test_a_label_counts_only_from_its_label_time(payments, predictions):
    time = pl.col("time").str.to_datetime("%+").dt.epoch("ms")
    known = time + pl.Series(np.random.default_rng(1).integers(0, 72 * HOUR, payments.height))
    frame, cut = payments.with_columns(reported=known), 4000
    changed = flipped(frame, pl.col("reported") > frame.select(time)[cut - 1, 0])
    before, after = (scores(predictions(f, **ENTITIES, **REPLAYED)) for f in (frame, changed))
    assert before[:cut].equals(after[:cut])
    assert not before[cut : cut + 50].equals(after[cut : cut + 50])


def test_reserved_labels_feed_nothing(payments, predictions):
    keys = ENTITIES | DELAYED | {"validation": "holdout:share=0.3,size=5000"}
    before = predictions(payments, **keys)
    reserved = before["sample"].cast(pl.Int64).unique().to_list()
    assert len(reserved) > 1500
    after = predictions(flipped(payments, pl.int_range(1, pl.len() + 1).is_in(reserved)), **keys)
    assert before.select("sample", "p_fraud").equals(after.select("sample", "p_fraud"))


@pytest.mark.parametrize("keys", [{}, {"delay": 50}, {"validation": "cross:k=3"}])
def test_coin_flips_stay_at_chance(payments, keys):
    flips = pl.Series("class", np.random.default_rng(2).integers(0, 2, payments.height))
    frame = payments.drop("reported").with_columns(flips)
    report = evaluate(frame, ["hoeffding-tree", "logistic"], **ENTITIES, **keys).report
    assert all(abs(model.accuracy - 0.5) < 0.025 for model in report.models.values())


def test_a_coin_flip_for_each_entity_stays_at_chance_until_its_label_is_known():
    # Each card has one class and five payments, all made before the first one's label comes.
    cards = np.repeat(np.arange(1500), 5)
    labels = np.random.default_rng(3).integers(0, 2, 1500)[cards]
    frame = pl.DataFrame({"card": cards, "class": labels})
    late, at_once = (
        evaluate(frame, "logistic", entities=["card"], delay=delay).report.models["logistic"]
        for delay in (5, 0)
    )
    assert abs(late.accuracy - 0.5) < 0.04
    assert at_once.accuracy > 0.85


def test_a_loaded_job_goes_on_with_the_same_history(payments, predictions, tmp_path):
    keys, saved = ENTITIES | {"ignore": ("reported",)}, str(tmp_path / "saved")
    whole = predictions(payments, **keys)
    evaluate(payments[:4000], "logistic", save=saved, **keys)
    assert scores(predictions(payments[4000:], load=saved)).equals(scores(whole[4000:]))


def test_columns_and_entities_can_be_added_to_a_loaded_job(payments, predictions, tmp_path):
    keys, saved = ENTITIES | DELAYED | {"entities": ("customer",)}, str(tmp_path / "saved")
    noise = np.random.default_rng(4).normal(0, 0.1, payments.height)
    frame = payments.with_columns(
        pl.Series("class", np.where(noise > 0, "fraud", "genuine")), signal=noise, kind=pl.lit("a")
    )
    evaluate(frame[:2500].drop("signal", "kind"), "logistic", save=saved, **keys)
    unchanged = predictions(frame[2500:], load=saved, delay="2d")
    added = {"numeric": ["signal"], "nominal": ["kind"], "entities": ["customer", "terminal"]}
    widened = predictions(frame[2500:], load=saved, delay="2d", **added)
    assert scores(widened[:400]).equals(scores(unchanged[:400]))
    assert (widened["prediction"] == widened["label"])[-1000:].mean() > 0.9


def test_hours_and_weekdays_that_were_never_learnt_do_no_harm():
    random = np.random.default_rng(1)
    labels, times = random.random(6000) < 0.05, 1_700_000_000 + 10 * np.arange(6000)
    frame = pl.DataFrame({"time": times, "hour": random.normal(2 * labels), "class": labels})
    report = evaluate(frame, ["logistic", "naive-bayes"], time="time", delay="7h").report
    assert all(model.auc > 0.85 and model.log_loss < 0.2 for model in report.models.values())


def test_the_predictions_file_has_ids_times_and_labels(payments, predictions):
    found = predictions(payments, **ENTITIES, **REPLAYED, unlabelled="genuine")
    assert found.columns[:6] == ["sample", "id", "time", "model", "fold", "label"]
    assert found["id"].equals(payments["id"])
    assert found["time"].str.to_datetime("%+").equals(payments["time"].str.to_datetime("%+"))
    assert found["label"][:4000].to_list() == payments["class"][:4000].to_list()


def test_the_report_ranks_the_features(payments):
    ranking = evaluate(payments, "logistic", **ENTITIES, **DELAYED).report.features
    assert ranking.method == "mutual information"
    assert "label-streak:by=terminal" in list(ranking.scores)[:2]


@pytest.mark.long
def test_entity_history_finds_the_handbooks_card_fraud(predictions):
    keys = ENTITIES | {"target": "fraud", "delay": "7d"}
    found = predictions(shared_stream("cards.csv.xz"), "arf", **keys)
    half = found[found.height // 2 :].select(pl.col("label", "p_1").cast(pl.Float64))
    assert average_precision_score(half["label"], half["p_1"]) > 0.71
