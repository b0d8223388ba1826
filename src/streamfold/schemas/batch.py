"""What `streamfold validate --json` prints. Errors are fractions."""

import msgspec


class BatchScores(msgspec.Struct, kw_only=True):
    # The mean over splits. For the bootstrap, that of one model fitted to all the rows.
    training_error: float
    # The mean over splits, and their standard deviation.
    test_error: float
    test_error_sd: float | None
    # The estimate: the test error or, for the bootstrap, 0.368 × training + 0.632 × test.
    error: float
    accuracy: float
    # These two pool the test predictions of all splits.
    kappa: float | None
    # A row per true class, a column per predicted class, and a last for null.
    confusion: list[list[int]]
    # If asked for, and the model is a tree: the model fitted to all the rows.
    rules: list[str] | None = None


class BatchReport(msgspec.Struct, kw_only=True):
    version: int = 1
    samples: int
    rejected: int
    # Rows with no label, which are not used.
    unlabelled: int
    method: str
    splits: int
    classes: list[str]
    models: dict[str, BatchScores]
    baselines: dict[str, BatchScores]
    # Best first.
    ranking: list[str]
