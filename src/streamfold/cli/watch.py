"""`streamfold watch`."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from streamfold.cli.report import JobFile, Results, results_of
from streamfold.cluster.extra import require_kafka_extra

if TYPE_CHECKING:
    from streamfold.schemas.reports import Report
    from streamfold.streams.kafka.connection import Connection


def watch(
    place: Results,
    bounded: Annotated[
        bool, typer.Option("--bounded", help="Stop at the topic's present end.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="At the end, print the last report as JSON.")
    ] = False,
    job_file: JobFile = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="URL", help="Also say if the job fails on this cluster.")
    ] = None,
) -> None:
    """Show a metrics topic's scores as they come, or print any other topic's messages."""
    require_kafka_extra("`streamfold watch`")
    from streamfold.streams.kafka.address import parse_topic
    from streamfold.streams.kafka.connection import EARLIEST, LATEST, ResultsConnection
    from streamfold.streams.kafka.read_reports import find_latest
    from streamfold.streams.kafka.reader import TopicReader

    topic, job = results_of(place, job_file)
    if cluster is not None:
        from streamfold.cluster.client.job_list import tell_problems

        tell_problems(cluster, topic)
    with (
        suppress(KeyboardInterrupt),
        ResultsConnection(parse_topic(topic), job.kafka) as connection,
    ):
        if not bounded:
            # What kind of topic it is shows in its first message.
            next(iter(TopicReader(connection, connection.offsets(EARLIEST))))
        ends = connection.offsets(LATEST)
        if latest := find_latest(connection, ends):
            _show_reports(connection, latest, ends, bounded, as_json)
        else:
            _print_messages(connection, ends, bounded)


def _show_reports(
    connection: "Connection", latest: "Report", ends: dict[int, int], bounded: bool, as_json: bool
) -> None:
    from streamfold.report.live import LiveView
    from streamfold.report.terminal import print_result
    from streamfold.streams.kafka.read_reports import follow_reports

    if not (bounded or latest.final):
        with suppress(KeyboardInterrupt), LiveView() as view:
            view.update(latest, always=True)
            # In a burst, a line is printed for some reports only. Its last must be among them.
            shown = True
            for report in follow_reports(connection, ends):
                if report:
                    latest, shown = report, view.due
                    view.update(report)
                elif not shown:
                    view.update(latest, always=(shown := True))
                if latest.final:
                    break
    print_result(latest, as_json)


def _print_messages(connection: "Connection", ends: dict[int, int], bounded: bool) -> None:
    from streamfold.report.terminal import printable
    from streamfold.streams.kafka.read_results import last_values

    for values in last_values(connection, ends, follow=not bounded):
        for value in values:
            line = value.decode(errors="replace")
            print(printable(line) if sys.stdout.isatty() else line)
        sys.stdout.flush()
