"""The message on the metrics topic, which is also what `--json` prints.

Scores are fractions. One that is undefined is null, and is left out of means.
"""

import msgspec


class ClassScores(msgspec.Struct, kw_only=True):
    precision: float | None
    recall: float | None
    f_beta: float | None


class Scores(msgspec.Struct, kw_only=True):
    accuracy: float | None
    kappa: float | None
    kappa_t: float | None
    kappa_m: float | None
    auc: float | None


class FoldReport(Scores, kw_only=True):
    tested: int
    trained: int
    window: Scores


class Drift(msgspec.Struct, kw_only=True):
    fold: int
    member: int
    sample: int


class ModelReport(Scores, kw_only=True):
    """Cumulative scores, averaged over folds. The same on every engine, for the same input."""

    window: Scores
    fading: Scores
    folds: list[FoldReport]
    # Summed over folds: a row per true class, a column per predicted class, and a last for null.
    confusion: list[list[int]] | None
    drift_count: int
    # Those since the last scheduled report.
    drifts: list[Drift]


class Comparison(msgspec.Struct, kw_only=True):
    a: str
    b: str
    metric: str
    test: str | None
    difference: float | None
    interval: tuple[float, float] | None
    p_value: float | None
    p_adjusted: float | None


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
    learn: float
    total: float


class Report(msgspec.Struct, kw_only=True):
    version: int = 1
    # Tells apart the jobs that wrote to one topic.
    run: str
    final: bool
    samples: int
    rejected: int
    counts: Counts
    validation: str
    classes: list[str]
    positive: str | None
    models: dict[str, ModelReport]
    baselines: dict[str, Scores]
    # Best first.
    ranking: list[str]
    comparisons: list[Comparison]
    verdict: str
    sizes: dict[str, ModelSize]
    seconds: Timing | None = None
