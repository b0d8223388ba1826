"""The messages on the labels, rejected and predictions topics."""

import msgspec


class Label(msgspec.Struct, kw_only=True):
    """A late label, for the sample with this id."""

    id: str | int
    label: str | float | bool


class Rejection(msgspec.Struct, kw_only=True):
    """A record that was not used: where it was, why, and its bytes (base64 in JSON)."""

    version: int = 1
    reason: str
    # Cut short if it would not fit in a message; `size` is the length of the whole.
    value: bytes
    size: int
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    line: int | None = None
    column: str | None = None


class Prediction(msgspec.Struct, kw_only=True):
    """The served model's answer for one sample. `class` is null until it has learnt something."""

    version: int = 1
    run: str = ""
    id: str
    sample: int
    model: str
    predicted: str | None = msgspec.field(name="class")
    # Every class that had appeared in the stream by then.
    probabilities: dict[str, float]


class Effect(msgspec.Struct):
    """How far one feature moved the predicted class's probability: its Shapley value."""

    feature: str
    value: float | str | None  # null for text
    effect: float


class ExplainedPrediction(Prediction, kw_only=True):
    """A prediction, with the features that moved it most, the largest effect first."""

    explanation: list[Effect]


class RequestError(msgspec.Struct):
    """Why an HTTP request was refused. `index` is the sample's place in a list, from 0."""

    error: str
    column: str | None = None
    index: int | None = None
