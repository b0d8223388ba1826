"""Every key of the job file as a command-line option, and the job that they make together."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar, get_origin, get_type_hints

import typer

from streamfold.errors import StreamfoldError
from streamfold.persistence.job_defaults import job_for
from streamfold.schemas.job import Job

Command = TypeVar("Command", bound=Callable[..., Any])

_DEFAULTS = Job(source="")
_NOT_OPTIONS = ("source", "kafka")
_FLAGS = {
    "models": "--model",
    "entities": "--entity",
    "features": "--feature",
    "header": "--header/--no-header",
}
_METAVARS = {
    "COL": "target only ignore numeric nominal text id weight time entities "
    "label_id label_field label_time",
    "SPEC": "models validation serve features",
    "CLASS": "positive unlabelled label_value",
    "CLASS=FACTOR": "class_weight",
    "SECONDS": "lateness checkpoint_every",
    "SECONDS|DURATION": "label_wait",
    "N|DURATION": "delay",
    "[HOST:]PORT": "prometheus",
    "MB": "memory",
    "METRIC": "rank_by",
    "URL": "schema_registry",
    "PATH": "unwrap",
    "WORD": "missing",
    "CHARACTER": "delimiter",
    "NAME": "sheet",
    "TOPIC": "labels metrics",
    "FILE|TOPIC": "predictions rejected",
    "FILE.html": "report",
    "DIR": "save load checkpoints",
    "local|flink": "engine",
    "point|comma": "decimal",
    "WHEN": "start",
    "MODE": "delivery",
}


def with_job_options(command: Command) -> Command:
    """Give a command that takes `**options` one option for each key of the job file."""
    return _with_keys(command, [key for key in Job.__struct_fields__ if key not in _NOT_OPTIONS])


def with_job_keys(*keys: str) -> Callable[[Command], Command]:
    """Give a command one option for each of these keys."""
    return lambda command: _with_keys(command, keys)


def _with_keys(command: Command, keys: Sequence[str]) -> Command:
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    hints = get_type_hints(Job, include_extras=True)
    added = [_option(key, hints[key]) for key in keys]
    command.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return command


def job_from(source: str, options: dict[str, Any]) -> Job:
    """Build the job. Options override the job file, if the source is one."""
    given = {key: value for key, value in options.items() if value not in (None, [])}
    if "class_weight" in given:
        given["class_weight"] = dict(map(_class_and_factor, given["class_weight"]))
    return job_for(source, given)


def _option(key: str, hint: Any) -> inspect.Parameter:
    """Make a key's option. Its value stays text, which the job checks as it does a file's."""
    kind, text = hint.__origin__, hint.__metadata__[-1].description
    default = getattr(_DEFAULTS, key)
    repeats = get_origin(kind) in (tuple, dict)
    if repeats:
        text += " Repeatable."
    if default:
        text += f" [default: {', '.join(default) if repeats else default}]"
    metavar = next((name for name, keys in _METAVARS.items() if key in keys.split()), "N")
    flag = _FLAGS.get(key, "--" + key.replace("_", "-"))
    option = typer.Option(flag, help=text, metavar=metavar, show_default=False)
    value = bool | None if kind in (bool, bool | None) else (list[str] if repeats else str) | None
    return inspect.Parameter(
        key,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[value, option],
    )


def _class_and_factor(setting: str) -> tuple[str, str]:
    name, equals, factor = setting.rpartition("=")
    if not equals:
        raise StreamfoldError(f"--class-weight takes CLASS=FACTOR, not {setting!r}.")
    return name, factor
