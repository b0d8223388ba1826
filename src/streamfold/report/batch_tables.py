"""The result of batch validation, for the terminal."""

from streamfold.evaluation.metrics.wording import shown
from streamfold.report.terminal import console, score_table, text
from streamfold.schemas.batch import BatchReport, BatchScores


def print_batch_report(report: BatchReport) -> None:
    out = console()
    account = [f"{report.samples:,} samples", f"{report.rejected:,} rejected"]
    account += [f"{report.unlabelled:,} without a label"] * bool(report.unlabelled)
    account += [report.method, f"{report.splits:,} split{'s' * (report.splits != 1)}"]
    out.print(text(" · ".join(account), "dim"), soft_wrap=True)

    blended = report.method.strip().startswith("bootstrap")
    headings = ["training error", "test error", "± sd", *[".632 error"] * blended, "kappa"]
    table = score_table("model", *headings)
    for rank, spec in enumerate(report.ranking, 1):
        table.add_row(*map(text, [f"{rank} {spec}", *_cells(report.models[spec], blended)]))
    for name, scores in report.baselines.items():
        table.add_row(*map(text, [f"  {name} (baseline)", *_cells(scores, blended)]), style="dim")
    out.print(table)

    for spec in report.ranking:
        for name, baseline in report.baselines.items():
            if report.models[spec].error >= baseline.error:
                out.print(
                    text(f"{spec} does not beat the {name} baseline.", "yellow"), soft_wrap=True
                )
    for spec in report.ranking:
        if rules := report.models[spec].rules:
            out.print(text(f"{spec}, fitted to all the rows:", "bold"), soft_wrap=True)
            out.out("\n".join(text(rule).plain for rule in rules))


def _cells(scores: BatchScores, blended: bool) -> list[str]:
    errors = [scores.training_error, scores.test_error, scores.test_error_sd]
    errors += [scores.error] * blended
    return [*(shown(error, ".2%") for error in errors), shown(scores.kappa, ".3f")]
