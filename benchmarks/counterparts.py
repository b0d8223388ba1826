"""The accuracy of the linear, neighbour and neural models, beside River's and scikit-learn's.

Exits with 1 if one is more than 2 points below its counterpart.
"""

import argparse
import math

from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import Dataset, add_data_option, source_of
from benchmarks.measures import run_once
from benchmarks.peers import river
from benchmarks.tables import table, write_section

STREAMS = ("electricity_num", "weather", "shuttle")
# scikit-learn takes a millisecond for each.
ROWS = 10_000
COUNTERPARTS = {
    "logistic": "River's `LogisticRegression`",
    "svm": "the same with the hinge loss",
    "knn": "River's `KNNClassifier`, exact search",
    "mlp": "scikit-learn's `MLPClassifier`",
}


def perceptron_accuracy(data):
    """Test-then-train, a sample at a time. It is given the whole stream's scale in advance."""
    numbers, labels = StandardScaler().fit_transform(data.table[:, :-1]), data.table[:, -1]
    model = MLPClassifier((32,), solver="sgd", learning_rate_init=0.05, momentum=0, random_state=1)
    model.partial_fit(numbers[:1], labels[:1], classes=range(data.categories[-1]))
    right = 0
    for row in range(1, len(labels)):
        sample, label = numbers[row : row + 1], labels[row : row + 1]
        right += model.predict(sample)[0] == label[0]
        model.partial_fit(sample, label)
    return right / len(labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--write", action="store_true", help="put the table in docs/models.md")
    given = parser.parse_args()
    datasets = [Dataset(source_of(name, given.data), ROWS) for name in STREAMS]
    rows, short = [], set()
    with river.started() as run_river:
        for model, counterpart in COUNTERPARTS.items():
            rows.append([f"`{model}`", counterpart])
            for data in datasets:
                ours = 100 * run_once(model, data).accuracy
                if model == "mlp":
                    lead = ours - 100 * perceptron_accuracy(data)
                else:
                    lead = ours - 100 * run_river(model, data, math.inf).accuracy
                rows[-1].append(f"{ours:.1f} ({lead:+.1f})")
                if lead < -2:
                    short.add(model)
    print(text := table(["Model", "Counterpart", *STREAMS], rows, words=2))
    if given.write:
        write_section("models.md", "counterparts", text)
    if short:
        raise SystemExit(f"Too far below their counterparts: {', '.join(sorted(short))}")


if __name__ == "__main__":
    main()
