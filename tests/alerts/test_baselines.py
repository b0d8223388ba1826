import numpy as np
import polars as pl

from streamfold import evaluate
from streamfold.alerts.baselines import BaselineMonitor, Outcomes
from streamfold.schemas import codec
from streamfold.schemas.arrays import State


def alerts(model_accuracy, block_rows, baseline_accuracy=0.7):
    """Map the samples of each report to its alerts. One row in five is not scored."""
    random, count = np.random.default_rng(1), len(model_accuracy)
    tested = (random.random(count) < 0.8).astype(np.int32)
    wrong = tested * (random.random(count) > model_accuracy)
    outcomes = Outcomes(np.arange(1, count + 1), np.zeros(count, np.int32), tested, wrong)
    baseline = (random.random(count) > baseline_accuracy).astype(np.int32)
    monitor, found = BaselineMonitor("tree", ["majority"]), {}
    for start in range(0, count, block_rows):
        part = slice(start, start + block_rows)
        due = [n for n in range(start + 1, min(part.stop, count) + 1) if n % 500 == 0]
        block = Outcomes._make(column[part] for column in outcomes)
        standing = monitor.process(block, {"majority": baseline[part]}, [n - start for n in due])
        found |= dict(zip(due, standing, strict=True))
        state, monitor = codec.encode(monitor.state()), BaselineMonitor("tree", ["majority"])
        monitor.restore(codec.decode(state, State))
    return found


def test_a_model_that_falls_below_a_baseline_and_recovers():
    accuracy = np.repeat([0.9, 0.5, 0.9], 10_300)
    found = alerts(accuracy, 40_000)
    raised = [samples for samples, standing in found.items() if standing]
    assert 10_300 < raised[0] <= 10_300 + 2500 and 20_600 <= raised[-1] < 20_600 + 2500
    (alert,) = found[raised[-1]]
    assert alert.kind == "below-baseline" and abs(alert.since - 10_300) < 1250
    assert "tree" in alert.message and "majority" in alert.message
    assert alerts(accuracy, 777) == found


def test_a_model_that_is_level_or_was_never_better_raises_nothing():
    for accuracy in (0.7, 0.5):
        assert not any(alerts(np.full(500_000, accuracy), 100_000).values())


def test_a_report_has_the_alerts_about_its_input_and_its_models():
    random = np.random.default_rng(1)
    x, later = random.random(24_000), np.arange(24_000) >= 20_000
    other = np.where(later, np.nan, random.random(24_000))
    frame = pl.DataFrame({"x": x, "other": other, "y": (x > 0.5) != later})
    report = evaluate(frame, "naive-bayes").report
    assert [(alert.kind, alert.column) for alert in report.alerts] == [
        ("missing", "other"),
        ("below-baseline", None),
    ]
    assert all(abs(alert.since - 20_000) < 100 for alert in report.alerts)
