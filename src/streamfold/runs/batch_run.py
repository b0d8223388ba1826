"""Batch validation of a finite file: fit each model afresh on every split."""

from collections.abc import Iterator
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from sklearn.metrics import cohen_kappa_score

from streamfold.compiled.random import derive_key
from streamfold.errors import StreamfoldError
from streamfold.evaluation.batch_splits import Bootstrap632, resolve_method
from streamfold.evaluation.metrics.positive import decision_rule
from streamfold.learners.base import Names
from streamfold.learners.catalog import Model, resolve_model
from streamfold.learners.group import MemberGroup
from streamfold.pipeline.plan import Plan
from streamfold.pipeline.route.event_batch import EventBatch
from streamfold.pipeline.route.intake import Intake
from streamfold.pipeline.score import decided
from streamfold.report.watcher import Watcher
from streamfold.runs.output_checks import check_outputs
from streamfold.runs.run_outputs import RunOutputs
from streamfold.schemas.arrays import Ints, Longs
from streamfold.schemas.batch import BatchReport, BatchScores
from streamfold.schemas.blocks import Events, Rows
from streamfold.schemas.job import Job, is_topic
from streamfold.streams.sources import open_file

_BASELINE = "majority"
# The chance that a row is in a bootstrap sample, 1 - 1/e, as Efron (1983) rounds it.
_DRAWN = 0.632


class _Errors(NamedTuple):
    """One model's results so far."""

    training: list[float]
    test: list[float]
    confusion: Longs


class BatchRun:
    """Reads the file and checks the method. Then go through `fit_splits`, and ask for `report`."""

    def __init__(self, job: Job, method: str, watcher: Watcher) -> None:
        self._method_spec, self._method = method, resolve_method(method)
        if is_topic(job.source) or is_topic(job.rejected):
            raise StreamfoldError("`validate` works on files. For topics, use `run`.")
        check_outputs(job)
        source = open_file(job)
        self._plan = plan = Plan(job, source.schema, batch=True)
        watcher.begin(source.schema)
        self._intake = Intake(plan)
        batches = [self._intake.blank()]
        with RunOutputs(job, watcher) as outputs:
            for block in source.blocks():
                batch, _, rejections = self._intake.take(block)
                batches.append(batch.take(np.flatnonzero(batch.reveals)))
                outputs.reject(rejections)
        self._table, self._classes = EventBatch.join(batches), self._intake.coder.classes.names
        if len(self._table) < 2:
            raise StreamfoldError(f"{job.source} needs at least two rows with a label.")
        for name in {plan.job.positive, *plan.job.class_weight} - {None, *self._classes}:
            raise StreamfoldError(f"The class {name!r} does not occur in {job.source}.")
        self.splits = self._method.count(len(self._table))

        factors = plan.class_weights(self._classes)
        own = self._table.weights
        self._table.weights = factors[self._table.label] * (1.0 if own is None else own)
        self._seed = derive_key(job.seed, "splits") % 2**32
        self._models = {_BASELINE: resolve_model(_BASELINE)} | {m.spec: m for m in plan.models}
        shape = (len(self._classes), len(self._classes) + 1)
        self._errors = {spec: _Errors([], [], np.zeros(shape, np.int64)) for spec in self._models}

    def fit_splits(self) -> Iterator[int]:
        labels = self._table.label
        for number, (train, test) in enumerate(self._method.splits(labels, self._seed), 1):
            training = self._training(train, number)
            for spec, errors in self._errors.items():
                predicted = self._predict(self._fit(self._models[spec], training, number))
                wrong = predicted != labels
                errors.training.append(wrong[train].mean())
                errors.test.append(wrong[test].mean())
                # A null prediction is -1, the last column.
                np.add.at(errors.confusion, (labels[test], predicted[test]), 1)
            yield number

    def report(self, with_rules: bool) -> BatchReport:
        scores = {spec: self._scores(spec, with_rules) for spec in self._models}
        specs = self._plan.job.models
        return BatchReport(
            samples=len(self._table),
            rejected=self._intake.counts["rejected"],
            unlabelled=self._intake.counts["unlabelled"],
            method=self._method_spec,
            splits=self.splits,
            classes=self._classes,
            models={spec: scores[spec] for spec in specs},
            baselines={_BASELINE: scores[_BASELINE]},
            ranking=sorted(specs, key=lambda spec: scores[spec].error),
        )

    def _scores(self, spec: str, with_rules: bool) -> BatchScores:
        model, errors = self._models[spec], self._errors[spec]
        training, test, rules = fmean(errors.training), fmean(errors.test), None
        error = test
        if isinstance(self._method, Bootstrap632):
            training = float(np.mean(self._predict(self._fit_all(model)) != self._table.label))
            error = (1 - _DRAWN) * training + _DRAWN * test
        if with_rules and model.is_tree:
            schema, coded = self._plan.schema, self._intake.coder.categories
            categories = [dictionary.by_code() for dictionary in coded.values()]
            names = Names(schema.numeric, schema.nominal, categories, self._classes)
            rules = self._fit_all(model).members[0].rules(names)
        return BatchScores(
            training_error=training,
            test_error=test,
            test_error_sd=stdev(map(float, errors.test)) if len(errors.test) > 1 else None,
            error=error,
            accuracy=1 - error,
            kappa=_kappa(errors.confusion),
            confusion=errors.confusion.tolist(),
            rules=rules,
        )

    def _training(self, rows: Longs, number: int) -> Events:
        """Shuffle the training rows, since a file that is sorted by class would look like drift."""
        batch = self._table.take(np.random.default_rng([self._seed, number]).permutation(rows))
        assert batch.weights is not None
        samples = np.arange(1, len(batch) + 1)
        return Events(
            _features(batch), samples, batch.label, ~batch.reveals, batch.weights, batch.reveals
        )

    def _fit(self, model: Model, training: Events, number: int) -> MemberGroup:
        group = MemberGroup(model, self._plan.schema, self._plan.job.seed, number)
        group.votes(training, len(self._classes))
        return group

    def _fit_all(self, model: Model) -> MemberGroup:
        return self._fit(model, self._training(np.arange(len(self._table)), 0), 0)

    def _predict(self, group: MemberGroup) -> Ints:
        """Predict every row of the table."""
        table, rows = self._table, len(self._table)
        samples, hidden = np.arange(rows + 1, 2 * rows + 1), np.full_like(table.label, -1)
        events = Events(
            _features(table), samples, hidden, table.reveals, np.zeros(rows), ~table.reveals
        )
        votes = group.votes(events, len(self._classes))
        return decided(votes, decision_rule(self._plan.job, self._classes))[0]


def _features(batch: EventBatch) -> Rows:
    return Rows(batch.numbers, batch.categories, batch.words)


def _kappa(confusion: Longs) -> float | None:
    actual, predicted = confusion.nonzero()
    if len({*actual, *predicted}) == 1:
        return None
    return float(cohen_kappa_score(actual, predicted, sample_weight=confusion[actual, predicted]))
