"""How metrics and their scores are written for people."""

UNDEFINED = "–"

_WORDS = {
    "auc": "AUC",
    "brier": "Brier score",
    "f_beta": "F-beta",
    "g_mean": "G-mean",
    "kappa_m": "kappa_m",
    "kappa_t": "kappa_t",
    "mcc": "MCC",
}
_PERCENTAGES = ("accuracy", "balanced_accuracy", "error", "precision", "recall")


def metric_words(metric: str) -> str:
    return _WORDS.get(metric, metric.replace("_", " "))


def score_text(metric: str, score: float | None) -> str:
    return shown(score, ".2%" if metric in _PERCENTAGES else ".4f" if metric == "brier" else "z.3f")


def shown(value: float | None, form: str) -> str:
    return UNDEFINED if value is None else format(value, form)
