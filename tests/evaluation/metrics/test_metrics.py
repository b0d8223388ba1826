"""Every metric against scikit-learn, and the textbook values."""

import os

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from streamfold.evaluation.metrics.score_table import kappa_band
from tests.evaluation.harness import binary, scored

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

NULL = -1


def near(value):
    # Log loss comes from a logarithm that is good to 1e-9. All else is exact up to rounding.
    return None if value is None or np.isnan(value) else pytest.approx(value, abs=2e-9)


@st.composite
def streams(draw):
    """Coarse votes give ties and null predictions, and skewed labels give absent classes."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    classes, samples = draw(st.integers(2, 5)), draw(st.integers(1, 150))
    y = random.choice(classes, samples, p=random.dirichlet(np.full(classes, 0.7)))
    votes = random.integers(0, draw(st.sampled_from([2, 4, 1000])), (samples, classes)) / 1024
    # Classes are coded in order of appearance, and a model knows none before its first label.
    appeared, first = np.unique(y, return_index=True)
    y = np.argsort(np.argsort(first))[np.searchsorted(appeared, y)]
    known = np.concatenate([[0], np.maximum.accumulate(y)[:-1] + 1])
    return y, (votes * (np.arange(classes) < known[:, None]))[:, : y.max() + 1]


def normalised(votes):
    total = votes.sum(axis=1, keepdims=True)
    probabilities = votes / np.where(total > 0, total, 1)
    return probabilities, np.where(total[:, 0] > 0, votes.argmax(axis=1), NULL)


def baseline_guesses(y):
    """The majority class (NaN where it is tied) and the previous label, before each sample."""
    counts = np.cumsum(np.eye(y.max() + 1)[y], axis=0)[:-1]
    tied = (counts == counts.max(axis=1, keepdims=True, initial=0)).sum(axis=1) > 1
    majority = np.where(tied, np.nan, counts.argmax(axis=1))
    return np.append(NULL, majority), np.append(NULL, y[:-1])


def check_counted(scores, y, votes, weights, beta):
    probabilities, predicted = normalised(votes)
    labels, weighted = range(votes.shape[1]), {"sample_weight": weights}
    assert scores.accuracy == near(metrics.accuracy_score(y, predicted, **weighted))
    assert scores.error == near(metrics.zero_one_loss(y, predicted, **weighted))
    assert scores.balanced_accuracy == near(
        metrics.balanced_accuracy_score(y, predicted, **weighted)
    )
    alike = len(set(y)) == 1, len(set(predicted)) == 1
    # scikit-learn gives 0 where MCC is undefined.
    mcc = None if any(alike) else metrics.matthews_corrcoef(y, predicted, **weighted)
    assert scores.mcc == near(mcc)
    assert scores.kappa == near(metrics.cohen_kappa_score(y, predicted, **weighted))
    # One more class, which never occurs, takes up the probability of a null prediction.
    padded = np.column_stack([probabilities, predicted == NULL])
    loss = metrics.log_loss(y, padded, labels=range(padded.shape[1]), **weighted)
    assert scores.log_loss == near(loss)
    options = {"labels": labels, "beta": beta, "zero_division": np.nan} | weighted
    precision, recall, f_beta, _ = metrics.precision_recall_fscore_support(y, predicted, **options)
    for code in labels:
        own = scores.per_class[str(code)]
        expected = precision[code], recall[code], f_beta[code]
        assert (own.precision, own.recall, own.f_beta) == tuple(map(near, expected))
    present = recall[~np.isnan(recall)]
    assert scores.g_mean == near(present.prod() ** (1 / len(present)))
    for average in ("macro", "weighted"):
        own = getattr(scores, average)
        expected = metrics.precision_recall_fscore_support(y, predicted, average=average, **options)
        assert (own.recall, own.f_beta) == tuple(map(near, expected[1:3]))
        # With no weight on any class that was predicted, scikit-learn drops the weights.
        if average == "macro" or np.isin(predicted, y).any():
            assert own.precision == near(expected[0])


def check_ranked(scores, y, votes):
    probabilities, aucs = normalised(votes)[0], []
    for code in range(votes.shape[1]):
        own, truth, score = scores.per_class[str(code)], y == code, probabilities[:, code]
        aucs.append(metrics.roc_auc_score(truth, score) if len(set(truth)) == 2 else np.nan)
        assert own.auc == near(aucs[-1])
        precision = metrics.average_precision_score(truth, score) if truth.any() else None
        assert own.average_precision == near(precision)
    assert scores.macro.auc == near(np.nanmean(aucs))
    assert scores.auc == near(aucs[1] if len(aucs) == 2 else np.nanmean(aucs))


@settings(max_examples=100 if os.environ.get("STREAMFOLD_LONG") else 12)
@given(
    streams(), st.integers(1, 60), st.sampled_from([0.9, 0.99, 1.0]), st.sampled_from([0.5, 1, 2])
)
def test_every_form_agrees_with_scikit_learn(stream, window, fading, beta):
    y, votes = stream
    report = scored(y, votes, block=17, window=window, fading=fading, beta=beta)[-1].report()
    model = report.models["majority"]
    check_counted(model, y, votes, None, beta)
    check_counted(model.window, y[-window:], votes[-window:], None, beta)
    check_counted(model.fading, y, votes, fading ** np.arange(len(y))[::-1], beta)
    check_ranked(model, y, votes)
    check_ranked(model.window, y[-window:], votes[-window:])
    labels = [*range(votes.shape[1]), NULL]
    confusion = metrics.confusion_matrix(y, normalised(votes)[1], labels=labels)
    assert model.confusion == confusion[:-1].tolist()


@pytest.mark.parametrize("fading", [0.9, 0.999])
def test_a_long_stream_agrees_too(fading):
    """Long enough for batches to be absorbed, and for the fading weights to be rescaled."""
    random = np.random.default_rng(1)
    y = np.append([0, 1, 2], random.integers(0, 3, 9000))
    votes = random.random((len(y), 3)) + np.eye(3)[y] * 0.3
    model = scored(y, votes, block=2500, fading=fading, window=3000)[-1].report().models["majority"]
    check_counted(model, y, votes, None, 1)
    check_counted(model.fading, y, votes, fading ** np.arange(len(y))[::-1], 1)
    check_counted(model.window, y[-3000:], votes[-3000:], None, 1)
    check_ranked(model.window, y[-3000:], votes[-3000:])


def test_the_least_fading_factor_remembers_one_sample():
    y = np.array([0, 1] * 20)
    for last, accuracy in [(0.9, 1), (0.1, 0)]:
        votes = binary(np.append(np.full(39, 0.4), last))
        model = scored(y, votes, fading=5e-324)[-1].report().models["majority"]
        assert model.fading.accuracy == pytest.approx(accuracy)


def test_kappas_and_baselines_follow_their_definitions():
    random = np.random.default_rng(2)
    y = np.append([0] * 12, np.repeat(random.random(300) < 0.3, 3)).astype(int)
    votes = binary(np.clip(y * 0.4 + random.random(len(y)) * 0.6, 0, 1))
    report = scored(y, votes, window=200)[-1].report()
    majority, previous = baseline_guesses(y)
    assert not np.isnan(majority).any()
    model, right = report.models["majority"], votes.argmax(axis=1) == y
    for form, rows in [(lambda s: s, slice(None)), (lambda s: s.window, slice(-200, None))]:
        for name, kappa, guess in [
            ("majority", "kappa_m", majority),
            ("no-change", "kappa_t", previous),
        ]:
            base, baseline = np.mean(guess[rows] == y[rows]), form(report.baselines[name])
            assert getattr(form(model), kappa) == near((right[rows].mean() - base) / (1 - base))
            assert baseline.accuracy == near(base)
            assert baseline.kappa == near(metrics.cohen_kappa_score(y[rows], guess[rows]))
            assert baseline.auc is baseline.log_loss is None


def test_folds_are_scored_apart_and_averaged():
    random = np.random.default_rng(3)
    y = random.integers(0, 2, 400)
    votes = random.random((3, 400, 2))
    model = (
        scored(y, votes, validation="cross:k=3,test=all", window=50)[-1].report().models["majority"]
    )
    for fold, own in zip(model.folds, votes, strict=True):
        assert fold.tested == 400
        assert fold.accuracy == near(np.mean(own.argmax(axis=1) == y))
        assert fold.window.auc == near(metrics.roc_auc_score(y[-50:], normalised(own)[0][-50:, 1]))
    assert sum(fold.trained for fold in model.folds) == 800
    assert model.mcc == near(np.mean([fold.mcc for fold in model.folds]))
    assert model.fading.kappa == near(np.mean([fold.fading.kappa for fold in model.folds]))
    assert np.sum(model.confusion) == 1200


def test_the_textbook_confusion_matrix():
    y = np.repeat([1, 1, 0, 0], [6954, 46, 412, 2588])
    predicted = np.repeat([1, 0, 1, 0], [6954, 46, 412, 2588])
    model = scored(y, binary(predicted))[-1].report().models["majority"]
    found = model.accuracy, model.error, model.precision, model.recall, model.f_beta
    assert found == pytest.approx((0.9542, 0.0458, 0.9441, 0.9934, 0.9681), abs=5e-5)
    assert model.confusion == [[6954, 46, 0], [412, 2588, 0]]
    f2 = scored(y, binary(predicted), beta=2)[-1].report().models["majority"].f_beta
    assert f2 == near(5 * model.precision * model.recall / (4 * model.precision + model.recall))


@pytest.mark.parametrize(
    ("kappa", "band"),
    [
        *[(-0.3, "poor"), (0.2, "poor"), (0.21, "fair"), (0.4, "fair")],
        *[((0.8 - 0.5) / 0.5, "moderate"), (0.8, "good"), (0.81, "almost perfect"), (None, None)],
    ],
)
def test_kappa_in_words(kappa, band):
    assert kappa_band(kappa) == band


def test_a_class_that_is_never_predicted_has_no_precision():
    y = np.arange(90) % 3
    report = scored(y, np.eye(3)[np.minimum(y, 1)])[-1].report()
    model = msgspec.json.decode(msgspec.json.encode(report))["models"]["majority"]
    for form in (model, model["window"], model["fading"]):
        assert form["per_class"]["2"]["precision"] is None
        assert form["per_class"]["2"]["recall"] == form["per_class"]["2"]["f_beta"] == 0
        names = ["precision", "recall", "f_beta", "kappa", "mcc", "g_mean", "log_loss"]
        assert np.isfinite([form[name] for name in names]).all()


def test_a_tie_counts_half_and_one_class_has_no_auc():
    assert scored([1, 0], binary([0.5, 0.5]))[-1].report().models["majority"].auc == 0.5
    model = (
        scored([0, 1, 1, 1], binary([0.1, 0.9, 0.8, 0.7]), window=3)[-1].report().models["majority"]
    )
    assert (model.auc, model.window.auc) == (1, None)


def test_an_undefined_auc_is_left_out_of_the_mean():
    y = (np.arange(200) % 50 == 0) * 1
    model = (
        scored(y, binary(y * 0.5 + 0.2), validation="cross:k=10")[-1].report().models["majority"]
    )
    assert {fold.auc for fold in model.folds} == {None, 1}
    assert model.auc == 1
