import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.operators.connector import as_lines
from streamfold.schemas import limits
from streamfold.schemas.blocks import Predictions, Strings
from streamfold.schemas.messages import Prediction, Rejection
from streamfold.streams.kafka.outgoing import (
    LEAST_LIMITS,
    USUAL_LIMIT,
    prediction_messages,
    rejection_messages,
)

# What Kafka adds to a key and a value, at most.
OVERHEAD = 100


def predictions_of(ids, classes, probabilities, model="tree", known=None):
    encoded = [each.encode() for each in ids]
    return Predictions(
        model=model,
        role=0,
        run="r1",
        known=known,
        classes=classes,
        sample=np.arange(1, len(ids) + 1),
        label=np.full(len(ids), -1, np.int32),
        predicted=np.array([row.argmax() if row.any() else -1 for row in probabilities], np.int32),
        probabilities=probabilities,
        ids=Strings(np.cumsum([0, *map(len, encoded)]), np.frombuffer(b"".join(encoded), np.uint8)),
    )


@given(st.lists(st.text(), min_size=1), st.lists(st.text(), unique=True), st.text(), st.randoms())
def test_predictions_are_the_typed_message_whatever_the_text(ids, classes, model, random):
    choices = [[random.choice([0, 1, 1e-300, random.random()]) for _ in classes] for _ in ids]
    known = np.array([random.randint(0, len(classes)) for _ in ids], np.int32)
    block = predictions_of(ids, classes, np.array(choices, float), model, known)

    lines = "\n".join(as_lines(prediction_messages([block]))).split("\n")

    assert len(lines) == len(ids)
    for row, line in enumerate(lines):
        key, value = line.split("\t")
        expected = Prediction(
            run="r1",
            id=ids[row],
            sample=row + 1,
            model=model,
            predicted=[*classes, None][block.predicted[row]],
            probabilities=dict(zip(classes[: known[row]], choices[row], strict=False)),
        )
        assert bytes.fromhex(key).decode() == ids[row]
        assert json.loads(value) == msgspec.to_builtins(expected)


@pytest.mark.parametrize("limit", [LEAST_LIMITS["predictions"], USUAL_LIMIT])
def test_the_largest_prediction_fits_a_message(limit):
    classes = [str(n).ljust(limits.CLASS_NAME_BYTES, "\0") for n in range(limits.CLASSES)]
    ids = ["a", "\1" * limits.ID_BYTES]
    block = predictions_of(ids, classes, np.full((2, len(classes)), 1 / 3000))
    for key, value in prediction_messages([block], limit).rows():
        assert 0.8 * limit < len(key) + len(value.encode()) <= limit - OVERHEAD
        assert json.loads(value)["class"] == classes[0]


@pytest.mark.parametrize("limit", [LEAST_LIMITS["rejected"], USUAL_LIMIT])
def test_the_largest_rejection_fits_a_message_and_says_where_it_was(limit):
    huge, topic = "\0" * limits.RECORD_BYTES, "t" * 249
    where = {"topic": topic, "partition": 2, "offset": 9}
    kept = bytes(limits.REJECTION_BYTES)
    rejection = Rejection(reason=huge, column=huge, value=kept, size=len(huge), **where)
    ((key, value),) = rejection_messages([rejection], limit).rows()
    assert len(key) + len(value.encode()) <= limit - OVERHEAD
    assert (key, json.loads(value)["size"]) == (f"{topic}/2/9", len(huge))
