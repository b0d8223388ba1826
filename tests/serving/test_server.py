import json
from pathlib import Path

import httpx
import jsonschema
import numpy as np
import polars as pl
import pytest

import streamfold
from streamfold import StreamfoldError
from streamfold.schemas import limits
from streamfold.streams.generators import generate
from tests.commands import invoke
from tests.serving.server import serving

MODEL = "auto:window=2000"
ROWS = (
    pl.concat(generate("payments:customers=50", 4050)).drop("reported").rename({"class": "fraud"})
)
SAMPLES = json.loads(ROWS[4000:].drop("fraud").write_json())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    frame = ROWS[:4000].with_columns(pl.lit("a").alias("<b>bold</b>"))
    keys = {"target": "fraud", "id": "id", "time": "time", "entities": "customer"}
    streamfold.evaluate(frame, MODEL, save=folder, **keys)
    return folder


@pytest.fixture(scope="module")
def client(models):
    with serving(models) as url, httpx.Client(base_url=url, trust_env=False) as client:
        yield client


pytestmark = pytest.mark.xdist_group("server")


def test_load_predict_and_serve_agree_to_the_bit(models, client, tmp_path):
    model, new = (
        streamfold.load(models),
        ROWS[4000:].with_columns(pl.lit(None).alias("<b>bold</b>")),
    )
    new.write_csv(tmp_path / "new.csv")
    printed = pl.read_csv(invoke("predict", models, tmp_path / "new.csv").stdout_bytes)
    expected = printed.select(f"p_{name}" for name in model.classes).to_numpy()
    assert len(np.unique(expected)) > 50
    singly = [client.post("/predict", json=sample).json() for sample in SAMPLES]
    assert client.post("/predict", json=SAMPLES).json() == singly
    for found in (
        [list(message["probabilities"].values()) for message in singly],
        [list(model.predict_proba_one(sample).values()) for sample in SAMPLES],
        model.predict_proba(new).to_numpy(),
    ):
        np.testing.assert_array_equal(found, expected)
    assert [message["class"] for message in singly] == list(model.predict(new.to_pandas()))


def test_the_answer_is_a_prediction_message(client):
    message = client.post("/predict", json=SAMPLES[0]).json()
    schema = Path(__file__).parents[2] / "schemas" / "prediction.json"
    jsonschema.validate(message, json.loads(schema.read_text()))
    assert (message["id"], message["sample"]) == (str(SAMPLES[0]["id"]), 4001)


def test_a_request_with_a_label_changes_nothing(client):
    before = client.post("/predict", json=SAMPLES[0]).json()
    assert client.post(
        "/predict", json=[SAMPLES[0] | {"fraud": "fraud", "amount": 9e4}] * 200
    ).is_success
    assert client.post("/predict", json=SAMPLES[0]).json() == before


def test_explanations_agree_on_every_way_in(models, client, tmp_path):
    expected = streamfold.load(models).explain_one(SAMPLES[0])
    assert expected
    assert client.post("/predict?explain=true", json=SAMPLES[0]).json()["explanation"] == expected
    ROWS[4000].with_columns(pl.lit(None).alias("<b>bold</b>")).write_csv(tmp_path / "new.csv")
    printed = pl.read_csv(invoke("predict", models, tmp_path / "new.csv", "--explain").stdout_bytes)
    for rank, effect in enumerate(expected, 1):
        found = printed.select(f"feature_{rank}", f"effect_{rank}").row(0)
        assert found == (effect["feature"], effect["effect"])


@pytest.mark.parametrize(
    ("column", "value"), [("amount", "lots"), ("amount", [1]), ("time", "noon"), ("customer", {})]
)
def test_a_bad_sample_is_refused_by_its_column(client, column, value):
    answer = client.post("/predict", json=[SAMPLES[0], SAMPLES[1] | {column: value}])
    assert answer.status_code == 422
    assert (answer.json()["column"], answer.json()["index"]) == (column, 1)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[1]", 400),
        (b'{"amount": "\xff"}', 400),
        (b'{"a":' * 200_000 + b"1" + b"}" * 200_000, 400),
        (b'{"other": 1}', 422),
        (b" " * (limits.REQUEST_BYTES + 1), 413),
        (b"[" + b"{}," * limits.REQUEST_SAMPLES + b"{}]", 413),
        (b"[]", 200),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused(client, body, status):
    assert client.post("/predict", content=body).status_code == status


def test_it_has_a_health_route_and_an_openapi_page(client):
    assert client.get("/health").json() == {"status": "ok"}
    document = client.get("/openapi.json").json()
    jsonschema.validate(SAMPLES[0], document["components"]["schemas"]["Sample"])
    page = client.get("/docs").text
    assert "POST /predict" in page
    assert "&lt;b&gt;bold" in page


def test_without_a_token_it_answers_only_to_loopback_names(client):
    assert client.get("/openapi.json", headers={"Host": "example.com"}).status_code == 400


def test_another_address_needs_a_token(models, monkeypatch):
    monkeypatch.delenv("STREAMFOLD_TOKEN", raising=False)
    # Refused before anything is bound.
    with pytest.raises(StreamfoldError, match="needs a token"):
        invoke("serve", models, "--host", "0.0.0.0")


def test_a_token_guards_all_but_the_health_route(models):
    with (
        serving(models, STREAMFOLD_TOKEN="sesame") as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        for token, status in (("", 401), ("Bearer sesam", 401), ("Bearer sesame", 200)):
            headers = {"Authorization": token}
            assert client.post("/predict", json=SAMPLES[0], headers=headers).status_code == status
            assert client.get("/docs", headers=headers).status_code == status
        assert client.get("/health").is_success
