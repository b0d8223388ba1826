"""What a run gives back."""

import html
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.evaluation.metrics.definitions import CLASS_METRICS, METRICS
from streamfold.pipeline.local_engine import LocalEngine
from streamfold.report.curves import Curves
from streamfold.report.summary import account
from streamfold.schemas.features import Schema
from streamfold.schemas.messages import Rejection
from streamfold.schemas.reports import Comparison, Report

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from streamfold.estimators.trained_model import TrainedModel

_SCORES = (*METRICS, *CLASS_METRICS)


@dataclass(repr=False)
class Result:
    """The last report of a run, and its learning curves. Tables are polars frames."""

    report: Report
    schema: Schema
    # The first hundred; `report.rejected` counts them all.
    rejections: list[Rejection]
    _curves: Curves
    # None after a Flink job that neither saved its models nor wrote a report.
    _engine: LocalEngine | None

    def to_dict(self) -> dict[str, Any]:
        """What `streamfold run --json` prints."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.report))
        return plain

    @property
    def scores(self) -> "pl.DataFrame":
        """A row per model, best first, then one per baseline."""
        report = self.report
        rows = [((spec, False), report.models[spec]) for spec in report.ranking]
        baselines = [((name, True), scores) for name, scores in report.baselines.items()]
        return _frame({"model": str, "baseline": bool}, [*rows, *baselines])

    @property
    def folds(self) -> "pl.DataFrame":
        """A row per model and fold."""
        rows = [
            ((spec, number, fold.tested, fold.trained), fold)
            for spec, model in self.report.models.items()
            for number, fold in enumerate(model.folds)
        ]
        return _frame({"model": str, "fold": int, "tested": int, "trained": int}, rows)

    @property
    def comparisons(self) -> "pl.DataFrame":
        """A row per pair of models."""
        import polars as pl

        rows = msgspec.to_builtins(self.report.comparisons)
        return pl.DataFrame(rows, Comparison.__struct_fields__, infer_schema_length=None)

    @property
    def curves(self) -> "pl.DataFrame":
        """A row per report, model and fold; of a long run, at most 400 reports."""
        return self._curves.frame()

    @cached_property
    def rules(self) -> dict[str, list[str]]:
        """Each model that is a single tree, as IF-THEN rules."""
        return self._engine.rules() if self._engine else {}

    @cached_property
    def models(self) -> dict[str, "TrainedModel"]:
        """Each trained model, by its SPEC, as `streamfold.load` would give it."""
        from streamfold.estimators.trained_model import load

        if self._engine is None:
            raise StreamfoldError("A job on Flink gives its models only if it has `save` set.")
        # Through files, so that each model has an entity history of its own to go on with.
        with tempfile.TemporaryDirectory() as folder:
            self._engine.save(Path(folder))
            return {spec: load(folder, spec) for spec in self._engine.plan.job.models}

    def plot(self, metric: str = "accuracy", form: str = "window") -> "Figure":
        """Plot the learning curves.

        Parameters
        ----------
        metric
            "accuracy", "kappa", "auc" or "average_precision".
        form
            "window" or "cumulative".
        """
        from streamfold.report.charts import learning_curve
        from streamfold.report.figure import as_figure

        return as_figure(learning_curve(self._curves, metric, form))

    def to_html(self) -> str:
        from streamfold.report.html import render_report

        return render_report(self._curves, self.report, self.rules)

    def write_report(self, path: str | Path) -> None:
        """Write the HTML report to this file, whole or not at all."""
        from streamfold.report.html import write_report

        write_report(path, self._curves, self.report, self.rules)

    def __repr__(self) -> str:
        return f"<Result: {self.report.verdict} {account(self.report)}>"

    def _repr_html_(self) -> str:
        """Show the page in a notebook, in a frame that keeps their styles apart."""
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:44rem;border:0"></iframe>'


def _frame(keys: dict[str, type], rows: list[tuple[tuple[Any, ...], Any]]) -> "pl.DataFrame":
    import polars as pl

    values = [(*key, *(getattr(scores, name) for name in _SCORES)) for key, scores in rows]
    return pl.DataFrame(values, keys | dict.fromkeys(_SCORES, float), orient="row")
