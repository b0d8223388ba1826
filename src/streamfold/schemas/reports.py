"""The message on the metrics topic, which is also what `--json` prints.

Scores are fractions. One that is undefined is null, and is left out of means.
"""

import msgspec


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


class ModelReport(MeanScores, kw_only=True):
    """Cumulative scores, averaged over folds. The same on every engine, for the same input."""

    window: MeanScores
    fading: MeanScores
    folds: list[FoldReport]
    # Summed over folds: a row per true class, a column per predicted class, and a last for null.
    confusion: list[list[int]] | None
    roc: Roc | None
    # By baseline: whether the model was right more often, on the samples that it was scored on.
    beats: dict[str, bool | None]
    drift_count: int
    # Those since the last scheduled report.
    drifts: list[Drift]


class BaselineReport(Scores, kw_only=True):
    """A baseline names a class and gives no probabilities, so it has no AUC or log loss."""

    window: Scores


class Comparison(msgspec.Struct, kw_only=True):
    """`a` is ranked above `b`, and `difference` is a's score less b's."""

    a: str
    b: str
    metric: str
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

    unlabelled: int = 0
    labels: int = 0
    pending: int = 0
    expired: int = 0
    early_labels: int = 0
    repeated_labels: int = 0
    unmatched_labels: int = 0
    repeated_ids: int = 0
    late: int = 0
    tombstones: int = 0
    # By name: keys outside the schema, and values past a column's limit on categories.
    unknown_keys: dict[str, int] = {}
    excess_categories: dict[str, int] = {}


class Timing(msgspec.Struct, kw_only=True):
    # Routing, predicting, training and scoring. Only the local engine can tell it apart.
    learn: float | None
    total: float


class Report(msgspec.Struct, kw_only=True):
    version: int = 1
    # Tells apart the jobs that wrote to one topic.
    run: str
    final: bool
    # False for a report on idle input.
    scheduled: bool = True
    samples: int
    rejected: int
    counts: Counts
    validation: str
    classes: list[str]
    # Null if there are more than two classes and the job names none.
    positive: str | None
    models: dict[str, ModelReport]
    baselines: dict[str, BaselineReport]
    # Best first.
    ranking: list[str]
    ranked_by: str
    comparisons: list[Comparison]
    verdict: str
    # Sentences to show with the verdict: unbeaten baselines, a positive class that never came.
    notes: list[str]
    # Detail that was left out to keep the message small enough for Kafka.
    omitted: list[str] = []
    sizes: dict[str, ModelSize]
    seconds: Timing | None = None
