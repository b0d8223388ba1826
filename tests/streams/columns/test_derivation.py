import numpy as np
import polars as pl
import pytest

from streamfold.errors import StreamfoldError
from streamfold.schemas.job import Job
from streamfold.streams.columns.derivation import resumed_schema
from streamfold.streams.sources import open_frame


def payments(seconds_apart=10.0, count=2000):
    random = np.random.default_rng(1)
    times = 1.7e12 + np.arange(count) * seconds_apart * 1000
    return pl.DataFrame(
        {
            "time": pl.Series(times.astype("M8[ms]")).dt.to_string("iso:strict"),
            "customer": random.integers(0, 4000, count),
            "terminal": [f"t{number}" for number in random.integers(0, 8000, count)],
            "branch": random.integers(0, 4, count),
            "amount": random.random(count),
            "fraud": random.integers(0, 2, count),
        }
    )


def inferred(frame=None, **keys):
    return open_frame(payments() if frame is None else frame, Job(source="frame", **keys)).schema


def scales(schema, entity):
    counts = (f for f in schema.derived if f.statistic == "count" and f.by == (entity,))
    return [feature.name.rpartition("=")[2] for feature in counts]


def test_inference_says_what_it_could_use():
    schema = inferred(payments().rename({"customer": "customer_id"}))
    assert "repeats: try --entity terminal" in schema.left_out["terminal"]
    assert "repeats: try --entity customer_id" in schema.flagged["customer_id"]
    assert schema.left_out["time"] == "is a timestamp: try --time time"
    assert not schema.derived


def test_an_entity_is_never_a_number_and_a_category_only_if_it_has_few_values():
    schema = inferred(time="time", entities=("customer", "branch"))
    assert (schema.numeric, schema.nominal) == (("amount",), ("branch",))
    assert schema.keys == ("customer", "branch")
    assert "time" not in schema.left_out


def test_time_scales_follow_the_pace_of_each_entity():
    keys = {"time": "time", "entities": ("customer", "branch")}
    assert scales(inferred(**keys), "customer") == ["1d", "7d", "30d"]
    assert scales(inferred(**keys), "branch") == ["1m", "10m", "1h"]
    assert scales(inferred(payments(0.01), **keys), "customer") == ["1m", "10m", "1h"]
    assert scales(inferred(entities=("customer",)), "customer") == ["10000", "100000", "1000000"]
    assert scales(inferred(payments(count=20), **keys), "customer") == ["1h", "1d", "7d"]


def test_time_scales_ignore_wild_times_and_the_order_of_the_first_rows():
    frame = payments(count=3000)
    frame[5, "time"], frame[6, "time"] = "1970-01-01", "2999-01-01"
    schema = inferred(frame.sort(pl.col("customer") % 6), time="time", entities=("terminal",))
    assert scales(schema, "terminal") == ["1d", "7d", "30d"]


def test_each_of_several_classes_gets_its_label_rates():
    schema = inferred(target="branch", entities=("terminal",))
    assert {f.label for f in schema.derived if f.statistic == "label-rate"} == set("0123")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("median:by=terminal", "no derived feature 'median'"),
        ("mean:by=terminal,over=9", "mean needs of="),
        ("count:by=terminal,window=9", "no option 'window'"),
        ("count:by=terminal,over=0", "over must be"),
        ("count:by=terminal,over=1 week", "over must be"),
        ("count:by=terminal,over=7d", "needs --time"),
        ("count:by=termnal,over=9", "Did you mean 'terminal'"),
        ("mean:of=amont,by=terminal,over=9", "Did you mean 'amount'"),
        ("mean:of=fraud,by=terminal,over=9", "not a numeric feature"),
        ("count:by=(terminal,fraud),over=9", "not known when a sample arrives"),
        ("distinct:of=fraud,by=terminal,over=9", "not known when a sample arrives"),
        ("distinct:of=terminal,by=terminal,over=9", "among `by`"),
    ],
)
def test_a_feature_that_cannot_be_derived_is_refused(spec, message):
    with pytest.raises(StreamfoldError, match=message):
        inferred(features=(spec,))


def test_a_stored_schema_keeps_its_features_and_gains_those_named():
    keys = {"time": "time", "entities": ("customer",), "ignore": ("branch",)}
    stored = inferred(**keys)
    assert resumed_schema(stored, Job(source="", **keys)) == stored
    wider = resumed_schema(stored, Job(source="", entities=("terminal",), numeric=("age",)))
    assert wider.derived[: len(stored.derived)] == stored.derived
    assert (wider.numeric, wider.keys) == (("age", "amount"), ("customer", "terminal"))
    with pytest.raises(StreamfoldError, match="another way"):
        resumed_schema(stored, Job(source="", nominal=("amount",)))
