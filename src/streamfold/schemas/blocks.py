"""What passes from step to step. Arrays are C-contiguous and writable, with n rows.

Codes count from 0, and -1 means missing, unknown or null.
"""

from typing import NamedTuple

import msgspec

from streamfold.schemas.arrays import Bytes, Flags, Floats, Ints, Longs
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Alert, Counts, ModelSize, RejectionGroup

MISSING = -1
NO_TIME = -(2**63)


class Coded(msgspec.Struct):
    """A column of strings with a dictionary of its own: distinct names, in any order."""

    codes: Ints  # [n]
    names: list[str]


class Strings(NamedTuple):
    """String i is data[starts[i]:starts[i + 1]], in UTF-8."""

    starts: Longs  # [n + 1]
    data: Bytes


class Words(NamedTuple):
    """Row i's hashed words are buckets[starts[i]:starts[i + 1]], in order, with repeats."""

    starts: Longs  # [n + 1]
    buckets: Ints


class Origins(msgspec.Struct):
    """Where each row came from, on Kafka."""

    from_labels: Flags  # [n]; such a row has only an id and a label
    partition: Ints  # [n]
    offset: Longs  # [n]
    timestamp: Longs  # [n], milliseconds


class PackedBlock(msgspec.Struct, kw_only=True):
    """Parsed records, from pack to route. Savepoints hold them, so a new field needs a default."""

    numbers: Floats  # [n, numeric features]; NaN is missing
    categories: list[Coded]  # one per nominal feature
    words: Words
    labels: Coded
    weights: Floats | None = None  # [n]
    ids: Strings | None = None
    origins: Origins | None = None
    lines: Longs | None = None  # [n], the line in the file
    # [n], milliseconds since 1970, or NO_TIME: when the event happened, and when its label came.
    times: Longs | None = None
    label_times: Longs | None = None
    keys: Longs | None = None  # [n, key columns], the hashes that name entities
    rejections: list[Rejection] = []
    unknown_keys: dict[str, int] = {}
    tombstones: int = 0
    deletes: int = 0
    # Offsets that were gone before they were read.
    lost: int = 0

    def __len__(self) -> int:
        return len(self.numbers)


class Rows(NamedTuple):
    """Features, with categories coded alike for the whole stream, in order of first appearance."""

    numbers: Floats  # [n, numeric features]
    categories: Ints  # [n, nominal features]
    words: Words


class Events(NamedTuple):
    """One learner's work on a block. On each row in turn it predicts, then trains."""

    rows: Rows
    sample: Longs  # [n], the number in the stream, from 1; a row sent again keeps its number
    label: Ints  # [n]; to be read only where the weight is above 0
    predict: Flags  # [n]
    weight: Floats  # [n]; 0 means no training
    # [n]; the sample is new here, and this learner will train on it, now or when its label comes.
    arrives: Flags


class ReportMarker(msgspec.Struct, kw_only=True):
    """A report falls due once `row` rows of the block are done."""

    row: int
    samples: int
    classes: int  # how many of the info's classes had appeared by then
    # These three run to the end of the block in which the report fell due.
    rejected: int
    rejections: list[RejectionGroup] = []
    counts: Counts
    alerts: list[Alert] = []
    features: dict[str, float] = {}  # how much each one says about the label
    # False for a report on idle input. Such a one must leave no trace in later reports.
    scheduled: bool = True
    final: bool = False


class BlockInfo(msgspec.Struct, kw_only=True):
    """What score needs to know about a block, besides the votes.

    `predict` and `score` have a row per role: one for each fold, then the serving role if the
    plan has one. A row that is predicted but not scored, and has a slot, waits for its label:
    score keeps the probabilities there until a row that is scored but not predicted names the
    slot. Route uses a slot again once it is free.
    """

    run: str
    # A class that gives way hands its code to another, between two blocks.
    classes: list[str]
    # [n], how many of them earlier rows had revealed. Present when predictions go to a topic.
    known: Ints | None = None
    sample: Longs  # [n]
    label: Ints  # [n]
    arrives: Flags | None = None  # [n]; false for a late label, and for a row that is sent again
    predict: Flags  # [roles, n]
    score: Flags  # [roles, n]
    slot: Ints | None  # [n]
    # What the baselines predicted for this sample, when the models did.
    majority: Ints  # [n]
    previous: Ints  # [n]
    markers: list[ReportMarker]
    trained: Longs  # [markers, roles], samples learnt so far
    trained_before: Longs  # [roles], at the start of the block
    # A held-out set is scored afresh: scores start again from nothing with this block.
    restart: bool = False
    # Present where predictions show them. A late label's row has its sample's only for a file.
    ids: Strings | None
    times: Longs | None = None  # [n]


class RoutedBlock(msgspec.Struct, kw_only=True):
    """Events for every fold, from route to each shard that holds a unit."""

    shards: int
    # Model to the shard of its first unit. Kept by route, so that it survives a change of models.
    placement: dict[str, int]
    rows: Rows
    weights: Floats | None  # [n]
    repeats: Bytes  # [roles, n]; the training weight is this times `weights`
    # [roles, n], as in `Events`. None where that is just the rows that the role trains on.
    arrives: Flags | None = None
    # [roles, n], the rows whose prediction is null because they are warm-up, if there are any.
    warming: Flags | None = None
    info: BlockInfo


class VoteSum(msgspec.Struct):
    """The summed votes of the members that one shard holds of one model in one role."""

    model: str
    role: int
    votes: Floats  # [rows predicted in this role, classes]
    drifts: Longs  # [drifts, 2]: row and member
    size: ModelSize
    weights: dict[str, float] = {}  # of a stack's members, in a block with markers


class VotedBlock(msgspec.Struct, kw_only=True):
    """One shard's answer to a block, from learn to score. Exactly one shard passes the info on."""

    shard: int
    vote_sums: list[VoteSum]
    info: BlockInfo | None


class Predictions(msgspec.Struct, kw_only=True):
    """One model's predictions in one role, from score to a file or topic."""

    model: str
    role: int
    classes: list[str]
    sample: Longs  # [k]
    label: Ints  # [k]
    predicted: Ints  # [k]
    probabilities: Floats  # [k, classes]; all 0 where the prediction is null
    ids: Strings | None = None
    times: Longs | None = None
    run: str = ""
    known: Ints | None = None  # [k], as in `BlockInfo`; None means all the classes
    # The labels that came, in this block, for samples that were predicted earlier.
    late_sample: Longs | None = None
    late_label: Ints | None = None
