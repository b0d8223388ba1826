import pytest

from streamfold import StreamfoldError, evaluate

SOURCE = "generate:rbf:samples=20000,classes=5"
NESTED = "bagging:members=1000,base=bagging:members=1000"


@pytest.mark.parametrize(
    ("spec", "validation", "units"),
    [("arf:members=1000", "cross:k=100", "100,000"), (NESTED, "prequential", "1,000")],
)
def test_a_job_that_cannot_fit_is_refused_with_the_sum(spec, validation, units):
    with pytest.raises(StreamfoldError, match=rf"need at least .* MB \({units} × .* MB for"):
        evaluate(SOURCE, spec, validation, memory=4000)


def test_the_learners_of_a_job_share_its_budget():
    specs = [
        "hoeffding-tree:grace=20,tie=1",
        "bagging:members=3,base=(hoeffding-tree:grace=20,tie=1)",
    ]
    free, bound = (evaluate(SOURCE, specs, "cross:k=2", memory=size).report for size in (1000, 2))
    sizes = [sum(size.bytes for size in report.sizes.values()) for report in (free, bound)]
    assert sizes[1] < 2 << 20 < sizes[0]
    assert all(model.accuracy > 0.6 for model in bound.models.values())
