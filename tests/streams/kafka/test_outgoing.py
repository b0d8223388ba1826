import json

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamfold.operators.connector import as_lines
from streamfold.schemas import limits
from streamfold.schemas.blocks import Predictions, Strings
from streamfold.schemas.messages import Prediction, Rejection
from streamfold.streams.kafka.outgoing import prediction_messages, rejection_messages

KAFKA_BYTES = 1_000_000


def predictions_of(ids, classes, probabilities, model="tree"):
    encoded = [each.encode() for each in ids]
    return Predictions(
        model=model,
        role=0,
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
    block = predictions_of(ids, classes, np.array(choices, float), model)

    lines = "\n".join(as_lines(prediction_messages([block]))).split("\n")

    assert len(lines) == len(ids)
    for row, line in enumerate(lines):
        key, value = line.split("\t")
        expected = Prediction(
            id=ids[row],
            sample=row + 1,
            model=model,
            predicted=[*classes, None][block.predicted[row]],
            probabilities={name: p for name, p in zip(classes, choices[row], strict=True) if p},
        )
        assert bytes.fromhex(key).decode() == ids[row]
        assert json.loads(value) == msgspec.to_builtins(expected)


def test_the_largest_prediction_fits_a_message():
    classes = [str(n).ljust(limits.CLASS_NAME_BYTES, "\0") for n in range(limits.CLASSES)]
    block = predictions_of(["a"], classes, np.full((1, len(classes)), 1 / 3000))
    (value,) = prediction_messages([block])["value"]
    assert len(value.encode()) < KAFKA_BYTES
    assert json.loads(value)["class"] == classes[0]


def test_the_largest_rejection_fits_a_message_and_says_where_it_was():
    huge = "\0" * limits.RECORD_BYTES
    where = {"topic": "t", "partition": 2, "offset": 9}
    kept = bytes(limits.REJECTION_BYTES)
    rejection = Rejection(reason=huge, column=huge, value=kept, size=len(huge), **where)
    ((key, value),) = rejection_messages([rejection]).rows()
    assert len(value.encode()) < KAFKA_BYTES
    assert (key, json.loads(value)["size"]) == ("t/2/9", len(huge))
