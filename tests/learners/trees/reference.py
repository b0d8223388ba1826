"""A Hoeffding tree with majority leaves, written for clarity alone, to check the kernels by."""

import math

import numpy as np
from scipy.stats import entropy, norm


def merit(criterion, branches):
    branches = np.array([branch for branch in branches if branch.sum() > 0])
    shares = branches.sum(axis=1) / branches.sum()
    if (shares > 0.01).sum() < 2:
        return 0.0

    def impurity(weights):
        if criterion == "gini":
            return 1 - ((weights / weights.sum()) ** 2).sum()
        return entropy(weights, base=2)

    gain = impurity(branches.sum(axis=0)) - shares @ list(map(impurity, branches))
    return gain / entropy(shares, base=2) if criterion == "gain-ratio" else gain


class Node:
    def __init__(self, weights, options):
        self.weights, self.options = weights, options
        self.samples, self.children = [], {}

    def leaf_for(self, sample):
        if not self.children:
            return self
        value = sample[self.feature]
        heaviest = self.children[self.heaviest]
        child = heaviest if np.isnan(value) else self.children.get(self.test(value), heaviest)
        return child.leaf_for(sample)

    def learn(self, sample, label):
        self.samples.append((*sample, label))
        self.weights[label] += 1
        if len(self.samples) % self.options["grace"] == 0 and (self.weights > 0).sum() > 1:
            self.try_split()

    def try_split(self):
        options, table = self.options, np.array(self.samples)
        ranked = []
        for feature, column in enumerate(table.T[:-1]):
            known = ~np.isnan(column)
            by_class = [column[known & (table[:, -1] == k)] for k in range(len(self.weights))]
            kind = self.thresholds if feature < options["numeric"] else self.partitions
            splits = [
                (known.mean() * merit(options["criterion"], branches.values()), test, branches)
                for test, branches in kind(column[known], by_class)
            ]
            ranked.append((*max(splits, key=lambda split: split[0]), feature))
        (best, test, branches, feature), (second, *_) = sorted(ranked, key=lambda s: -s[0])[:2]
        spread = math.log2((self.weights > 0).sum()) if options["criterion"] == "info-gain" else 1
        bound = math.sqrt(spread**2 * math.log(1 / options["delta"]) / (2 * self.weights.sum()))
        if best > 1e-5 and (best - second > bound or bound < options["tie"]):
            self.feature, self.test = feature, test
            self.children = {key: Node(weights, options) for key, weights in branches.items()}
            self.heaviest = max(branches, key=lambda key: branches[key].sum())

    def thresholds(self, column, by_class):
        def below(values, cut):
            if not len(values) or cut < values.min():
                return 0.0
            share = 1 if cut >= values.max() else norm.cdf(cut, values.mean(), values.std())
            return len(values) * share

        for cut in np.linspace(column.min(), column.max(), self.options["thresholds"] + 2)[1:-1]:
            left = np.array([below(values, cut) for values in by_class])
            yield cut.__lt__, {False: left, True: list(map(len, by_class)) - left}

    def partitions(self, column, by_class):
        counts = {v: np.array([(c == v).sum() for c in by_class], float) for v in np.unique(column)}
        if self.options["splits"] == "multiway":
            yield float, counts
        else:
            for value, weights in counts.items():
                yield value.__ne__, {False: weights, True: sum(counts.values()) - weights}


def reference_votes(rows, **options):
    classes = rows.label.max() + 1
    root = Node(np.zeros(classes), options | {"numeric": rows.numbers.shape[1]})
    samples = np.c_[rows.numbers, np.where(rows.categories < 0, np.nan, rows.categories)]
    votes = np.zeros((len(rows), classes))
    for row, (sample, label) in enumerate(zip(samples, rows.label, strict=True)):
        leaf = root.leaf_for(sample)
        votes[row] = leaf.weights / max(leaf.weights.sum(), 1e-300)
        leaf.learn(sample, label)
    return votes
