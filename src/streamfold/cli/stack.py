"""streamfold stack up | status | down"""

from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from streamfold.cluster.extra import require_flink_extra

if TYPE_CHECKING:
    from streamfold.cluster.local.local_stack import Stack, Status

stack = typer.Typer(
    help="Run a Kafka broker and a Flink cluster on this machine.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


@stack.command()
def up(
    taskmanagers: Annotated[
        int | None,
        typer.Option(min=1, max=64, metavar="N", help="TaskManager processes, of 4 slots each."),
    ] = None,
    prometheus: Annotated[
        int | None,
        typer.Option(
            min=1, max=65_000, metavar="PORT", help="New TaskManagers serve metrics from here up."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start whatever is not running."""
    _show(_stack().up(taskmanagers, prometheus), as_json)


@stack.command()
def status(as_json: AsJson = False) -> None:
    """Show the addresses and the processes."""
    _show(_stack().status(), as_json)


@stack.command()
def down(
    erase: Annotated[
        bool, typer.Option("--erase", help="Delete its topics, checkpoints and savepoints too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """End every process of the stack."""
    local = _stack()
    local.down(erase=erase)
    _show(local.status(), as_json)


def _stack() -> "Stack":
    require_flink_extra("`streamfold stack`")
    from streamfold.cluster.local.local_stack import Stack

    return Stack()


def _show(status: "Status", as_json: bool) -> None:
    if as_json:
        print(msgspec.json.encode(status).decode())
        return
    pids, absent = status.pids, "not running"
    print("Kafka       ", f"kafka://{status.kafka} (pid {pids.broker})" if status.kafka else absent)
    print("Flink       ", f"{status.flink} (pid {pids.jobmanager})" if status.flink else absent)
    print("TaskManagers", ", ".join(f"pid {pid}" for pid in pids.taskmanagers) or absent)
    print("Files       ", status.folder)
