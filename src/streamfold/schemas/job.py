"""The job: everything that a user decides. Each field is a key of the job file."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from streamfold.schemas import limits
from streamfold.schemas.durations import Duration
from streamfold.schemas.security import KafkaSecurity

Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=10**12)]


class Job(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A Streamfold job."""

    source: Annotated[str, Meta(description="A file, - or kafka://HOST:PORT/TOPIC.")]

    target: Annotated[str | None, Meta(description="The column to predict.")] = None
    only: Annotated[
        tuple[str, ...], Meta(description="The only features: columns or patterns.")
    ] = ()
    ignore: Annotated[tuple[str, ...], Meta(description="Columns or patterns to leave out.")] = ()
    numeric: Annotated[tuple[str, ...], Meta(description="Columns that hold numbers.")] = ()
    nominal: Annotated[tuple[str, ...], Meta(description="Columns that hold categories.")] = ()
    text: Annotated[tuple[str, ...], Meta(description="Columns that hold free text.")] = ()
    id: Annotated[str | None, Meta(description="The column that names a sample.")] = None
    weight: Annotated[str | None, Meta(description="The column of training weights.")] = None
    time: Annotated[str | None, Meta(description="The column of the event's time.")] = None
    entities: Annotated[
        tuple[str, ...],
        Meta(description="A column whose history gives features: a card, shop or user."),
    ] = ()
    features: Annotated[tuple[str, ...], Meta(description="A derived feature, a SPEC.")] = ()
    header: Annotated[
        bool | None, Meta(description="Whether a CSV file's first row names its columns.")
    ] = None
    delimiter: Annotated[str | None, Meta(description="What sets a CSV file's cells apart.")] = None
    missing: Annotated[
        tuple[str, ...], Meta(description="Words that stand for a missing value.")
    ] = ()
    sheet: Annotated[str | None, Meta(description="The sheet of a workbook.")] = None
    unwrap: Annotated[
        str | None, Meta(description="The member of an envelope that is the sample.")
    ] = None
    schema_registry: Annotated[str | None, Meta(description="The URL of the schema registry.")] = (
        None
    )
    decimal: Annotated[
        Literal["point", "comma"] | None,
        Meta(description="The decimal mark of a CSV file whose numbers leave it open."),
    ] = None

    models: Annotated[
        tuple[str, ...],
        Meta(min_length=1, max_length=limits.MODELS, description="The models, each a SPEC."),
    ] = ("auto",)
    validation: Annotated[str, Meta(description="The validation scheme, a SPEC.")] = "prequential"
    seed: Annotated[int, Meta(description="Fixes every random draw.")] = 1
    positive: Annotated[str | None, Meta(description="The class that counts as positive.")] = None
    threshold: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="Predict the positive class from this probability up."),
    ] = None
    class_weight: Annotated[
        dict[str, Annotated[float, Meta(gt=0, le=1e9)]],
        Meta(description="A factor on the training weight of each class named."),
    ] = {}
    memory: Annotated[
        Annotated[float, Meta(ge=1, le=1e9)] | None,
        Meta(description="Megabytes for all of the job's state."),
    ] = None

    rank_by: Annotated[str | None, Meta(description="The metric that models are ranked by.")] = None
    window: Annotated[
        int, Meta(ge=1, le=1_000_000, description="Tested samples in the sliding window.")
    ] = 1000
    fading: Annotated[float, Meta(gt=0, le=1, description="The fading factor.")] = 0.999
    beta: Annotated[float, Meta(gt=0, le=1000, description="The β of F-beta.")] = 1.0
    report_every: Annotated[
        Count | None, Meta(description="Samples between reports, in place of a growing interval.")
    ] = None

    labels: Annotated[str | None, Meta(description="The topic of late labels.")] = None
    label_id: Annotated[
        str | None, Meta(description="The field of a label record that holds the sample's id.")
    ] = None
    label_field: Annotated[
        str | None, Meta(description="The field of a label record that holds the class.")
    ] = None
    label_value: Annotated[
        str | None, Meta(description="The class that every label record stands for.")
    ] = None
    label_time: Annotated[
        str | None, Meta(description="The column or field of the time when the label became known.")
    ] = None
    label_wait: Annotated[
        Seconds | Duration | None,
        Meta(description="How long, in event time, a sample waits for its label."),
    ] = None
    unlabelled: Annotated[
        str | None, Meta(description="The class of a sample whose label never came.")
    ] = None
    delay: Annotated[
        Annotated[int, Meta(ge=0, le=limits.PENDING - 1)] | Duration,
        Meta(description="Hold each label back for this many samples, or for this long."),
    ] = 0
    serve: Annotated[
        str | None, Meta(description="The model behind the predictions topic, or leader.")
    ] = None

    metrics: Annotated[str | None, Meta(description="The topic for reports.")] = None
    rejected: Annotated[str | None, Meta(description="The topic or file for bad records.")] = None
    predictions: Annotated[
        str | None, Meta(description="The topic or CSV file for predictions.")
    ] = None
    report: Annotated[str | None, Meta(description="The HTML report to write.")] = None
    save: Annotated[str | None, Meta(description="The folder to save the models in.")] = None
    load: Annotated[str | None, Meta(description="Saved models to go on from.")] = None
    prometheus: Annotated[
        str | None, Meta(description="Serve metrics for Prometheus at PORT or HOST:PORT.")
    ] = None
    json: Annotated[bool, Meta(description="Print the result as one JSON object.")] = False

    engine: Annotated[
        Literal["local", "flink"] | None,
        Meta(description="By default, local for a file and flink for a topic."),
    ] = None
    parallelism: Annotated[
        int, Meta(ge=1, le=512, description="Threads or Flink subtasks that learn.")
    ] = 1
    bounded: Annotated[bool, Meta(description="Stop at the topic's present end.")] = False
    fresh: Annotated[
        bool, Meta(description="Start a live run anew, in place of going on from its last state.")
    ] = False
    start: Annotated[
        str, Meta(description="Where a new job begins: earliest, latest or a timestamp.")
    ] = "earliest"
    lateness: Annotated[
        Seconds, Meta(description="Seconds that a live record waits for earlier ones.")
    ] = 0.0
    delivery: Annotated[
        Literal["at-least-once", "exactly-once"], Meta(description="How results are written.")
    ] = "at-least-once"
    checkpoints: Annotated[
        str | None, Meta(description="The folder or URL for Flink's checkpoints.")
    ] = None
    checkpoint_every: Annotated[
        float, Meta(ge=0.1, le=600, description="Seconds between checkpoints.")
    ] = 10.0
    kafka: Annotated[KafkaSecurity, Meta(description="How to reach the brokers.")] = KafkaSecurity()


def is_topic(place: str | None) -> bool:
    return place is not None and place.startswith("kafka://")
