"""`Classifier` inside River's own evaluation, pipelines and ensembles."""

import subprocess
import sys

import pytest
from river import datasets, ensemble, evaluate, metrics, model_selection, preprocessing

from streamfold import Classifier

SAMPLES = list(datasets.Phishing().take(400))


def test_rivers_score_is_that_of_a_plain_loop():
    model, accuracy, loss = Classifier("naive-bayes"), metrics.Accuracy(), metrics.LogLoss()
    for x, y in SAMPLES:
        if probabilities := model.predict_proba_one(x):
            accuracy.update(y, model.predict_one(x))
            loss.update(y, probabilities)
        model.learn_one(x, y)
    for metric in (accuracy, loss):
        found = evaluate.progressive_val_score(SAMPLES, model.clone(), metric.clone())
        assert found.get() == metric.get()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: preprocessing.StandardScaler() | model,
        lambda model: ensemble.BaggingClassifier(model, n_models=3, seed=1),
        lambda model: ensemble.ADWINBaggingClassifier(model, n_models=2, seed=1),
        lambda model: ensemble.AdaBoostClassifier(model, n_models=2, seed=1),
        lambda model: ensemble.SRPClassifier(model, n_models=3, seed=1),
        lambda model: ensemble.VotingClassifier([model, model.clone({"spec": "knn"})]),
        lambda model: ensemble.StackingClassifier([model, model.clone()], model.clone()),
        lambda model: model_selection.SuccessiveHalvingClassifier(
            [model, Classifier("majority")], metrics.Accuracy(), budget=200
        ),
    ],
)
def test_it_learns_inside_pipelines_and_ensembles(wrap):
    model = wrap(Classifier("naive-bayes"))
    assert evaluate.progressive_val_score(SAMPLES, model, metrics.Accuracy(), delay=5).get() > 0.75


def test_river_is_optional():
    script = (
        "import sys; sys.modules['river'] = None; from streamfold import Classifier;"
        "model = Classifier('majority'); model.learn_one({}, 'a'); print(model.predict_one({}))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "a\n", done.stderr
