"""The message on the metrics topic, which is also what `--json` prints.

Scores are fractions. One that is undefined is null, and is left out of means.
"""

import msgspec

VERSION = 2


class ClassScores(msgspec.Struct, kw_only=True):
    """One class against the rest, or an average of classes."""

    precision: float | None = None
    recall: float | None = None
    f_beta: float | None = None
    # These two need the samples' ranks, so they have no fading form.
    auc: float | None = None
    average_precision: float | None = None


class Scores(ClassScores, kw_only=True):
    """The inherited scores are the positive class's or, if there is none, the macro average."""

    accuracy: float | None = None
    error: float | None = None
    kappa: float | None = None
    kappa_t: float | None = None
    kappa_m: float | None = None
    kappa_band: str | None = None
    balanced_accuracy: float | None = None
    g_mean: float | None = None
    mcc: float | None = None
    log_loss: float | None = None
    brier: float | None = None
    macro: ClassScores | None = None
    weighted: ClassScores | None = None


class MeanScores(Scores, kw_only=True):
    """Averaged over folds."""

    per_class: dict[str, ClassScores] | None = None


class FoldReport(Scores, kw_only=True):
    tested: int
    trained: int
    window: Scores | None
    fading: Scores | None


class Drift(msgspec.Struct, kw_only=True):
    fold: int
    member: int
    sample: int


class Roc(msgspec.Struct, kw_only=True):
    """True positive rates at fixed false positive rates, averaged as `auc` is."""

    false_positive_rate: list[float]
    true_positive_rate: list[float]


class OperatingPoints(msgspec.Struct, kw_only=True):
    """What each threshold on the positive class's probability would have given."""

    threshold: list[float]
    precision: list[float | None]
    recall: list[float]
    # The share of all tested samples that would have been predicted positive.
    flagged: list[float]


class Calibration(msgspec.Struct, kw_only=True):
    """The tested samples, grouped by the probability that the positive class was given."""

    # A group's mean probability, and the share of it that was positive.
    probability: list[float]
    observed: list[float]
    samples: list[int]


class ModelReport(MeanScores, kw_only=True):
    """Cumulative scores, averaged over folds. The same on every engine, for the same input."""

    window: MeanScores
    fading: MeanScores
    folds: list[FoldReport]
    # Summed over folds: a row per true class, a column per predicted class, and a last for null.
    confusion: list[list[int]] | None
    roc: Roc | None
    operating_points: OperatingPoints | None = None
    calibration: Calibration | None = None
    # By baseline: whether the model is better, on evidence that is valid at any time.
    beats: dict[str, bool | None]
    detects_drift: bool = True
    drift_count: int
    # Those since the last scheduled report.
    drifts: list[Drift]


class BaselineReport(Scores, kw_only=True):
    """A baseline names a class and gives no probabilities, so it has no AUC or log loss."""

    window: Scores


class Anytime(msgspec.Struct, kw_only=True):
    """A 95% interval for a's score less b's, which holds for all reports and all pairs at once."""

    # Accuracy, or the Brier score, of which less is better.
    metric: str
    difference: float | None = None
    low: float = -1.0
    high: float = 1.0


class Comparison(msgspec.Struct, kw_only=True):
    """`a` is ranked above `b`, and `difference` is a's score less b's."""

    a: str
    b: str
    metric: str
    # Null only in a report of version 1.
    anytime: Anytime | None = None
    # The test is valid for one look, so only a final report has it.
    test: str | None = None
    # How many folds, or blocks of the stream, were paired.
    pairs: int = 0
    difference: float | None = None
    interval: tuple[float, float] | None = None  # 95%
    p_value: float | None = None
    # Holm's, over the leader against each other model. Null for a pair without the leader.
    p_adjusted: float | None = None
    sign_p_value: float | None = None
    # Set when there is too little to tell, to the reason.
    too_little: str | None = None


class ModelSize(msgspec.Struct, kw_only=True):
    """Summed over members and folds, at the end of the block in which the report fell due."""

    nodes: int = 0
    bytes: int = 0


class Counts(msgspec.Struct, kw_only=True):
    """What became of records, besides being learnt or rejected."""

    # Offsets that were gone before they were read.
    lost: int = 0
    # Samples that came before any label had been learnt. They are not scored.
    warm_up: int = 0
    unlabelled: int = 0
    labels: int = 0
    pending: int = 0
    expired: int = 0
    # Samples that could not wait for a label within the memory budget.
    crowded_out: int = 0
    early_labels: int = 0
    # Labels that are waiting for their sample.
    waiting_labels: int = 0
    repeated_labels: int = 0
    unmatched_labels: int = 0
    repeated_ids: int = 0
    # Records that came after a later one had been used.
    late: int = 0
    # Timestamps so far out of line that they moved no clock.
    time_outliers: int = 0
    tombstones: int = 0
    # Change events that delete a row.
    deletes: int = 0
    # By name: keys outside the schema, and values past a column's limit on categories.
    unknown_keys: dict[str, int] = {}
    excess_categories: dict[str, int] = {}


class Alert(msgspec.Struct, kw_only=True):
    """Something that is wrong now, and has been since that many samples."""

    kind: str
    column: str | None = None
    since: int
    message: str


class RejectionGroup(msgspec.Struct, kw_only=True):
    """The rejected records whose reasons differ only in the values that they quote."""

    column: str | None
    # With … in place of each value.
    reason: str
    count: int
    # The first few, each as its place and its reason.
    examples: list[tuple[str, str]]


class Switch(msgspec.Struct, kw_only=True):
    """From this sample on, `model` answers in place of `previous`."""

    sample: int
    model: str
    previous: str
    # The metric on which it had been better.
    metric: str


class Leader(msgspec.Struct, kw_only=True):
    """The model that `serve = "leader"` now serves, and the latest switches."""

    model: str
    switch_count: int
    switches: list[Switch]


class Timeline(msgspec.Struct, kw_only=True):
    """Each model's accuracy in every 250 tested samples since the last scheduled report."""

    # How many samples had come by the end of each period.
    samples: list[int] = []
    accuracy: dict[str, list[float | None]] = {}


class FeatureRanking(msgspec.Struct, kw_only=True):
    """The features that tell most about the class, best first, each from 0 to 1."""

    method: str
    scores: dict[str, float]


class Setup(msgspec.Struct, kw_only=True):
    """What the job reads, and the settings that give its scores their meaning."""

    source: str
    target: str
    # By use, such as numeric or id. A long list ends with the number of names left out.
    columns: dict[str, list[str]]
    # By key of the job.
    settings: dict[str, str]


class Timing(msgspec.Struct, kw_only=True):
    # Routing, predicting, training and scoring. Only the local engine can tell it apart.
    learn: float | None
    total: float


class Report(msgspec.Struct, kw_only=True):
    version: int = VERSION
    # Tells apart the jobs that wrote to one topic.
    run: str
    final: bool
    # False for a report on idle input.
    scheduled: bool = True
    samples: int
    rejected: int
    counts: Counts
    # The commonest reasons for `rejected`.
    rejections: list[RejectionGroup] = []
    alerts: list[Alert] = []
    # Null only in a report of version 1.
    setup: Setup | None = None
    validation: str
    classes: list[str]
    # Null if there are more than two classes and the job names none.
    positive: str | None
    # Whether it is under a tenth of the tested samples.
    positive_is_rare: bool = False
    models: dict[str, ModelReport]
    baselines: dict[str, BaselineReport]
    # Best first.
    ranking: list[str]
    ranked_by: str
    comparisons: list[Comparison]
    features: FeatureRanking | None = None
    leader: Leader | None = None
    timeline: Timeline = msgspec.field(default_factory=Timeline)
    verdict: str
    # Sentences to show with the verdict: unbeaten baselines, a positive class that never came.
    notes: list[str]
    # Detail that was left out to keep the message small enough for Kafka.
    omitted: list[str] = []
    sizes: dict[str, ModelSize]
    # By stack, the weight of each member. Like sizes, they are as at the end of the block.
    weights: dict[str, dict[str, float]] = {}
    seconds: Timing | None = None
