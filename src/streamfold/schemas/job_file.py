"""A checked job, from a TOML file, options or both."""

import datetime
import re
import tomllib
from pathlib import Path
from typing import Any, get_origin, get_type_hints

import msgspec

from streamfold.errors import StreamfoldError
from streamfold.schemas.durations import is_duration
from streamfold.schemas.job import Job
from streamfold.schemas.security import FILE_KEYS
from streamfold.schemas.spec import suggestion

_KINDS = get_type_hints(Job)
_PATH_KEYS = ("source", "predictions", "rejected", "report", "save", "load", "checkpoints")
_HOLDOUT_FILE = re.compile(r"([:,]\s*file\s*=\s*)(?:\((.+?)\)|([^,()]*[^,()\s]))")
_DURATION_KEYS = {"delay": int, "label_wait": float}


def load_job(path: str | Path, **overrides: Any) -> Job:
    return make_job(read_job_file(Path(path)) | overrides, where=f"In {path}: ")


def read_job_file(path: Path) -> dict[str, Any]:
    """Read a job file's keys. Relative paths start from its folder."""
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StreamfoldError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StreamfoldError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise StreamfoldError(f"{path} is not valid TOML: {error}.") from None
    kafka = keys.get("kafka")
    registry = kafka.get("registry") if isinstance(kafka, dict) else None
    for table, names in ((keys, _PATH_KEYS), (kafka, FILE_KEYS), (registry, FILE_KEYS)):
        for name in names:
            if isinstance(table, dict) and isinstance(table.get(name), str):
                table[name] = _beside(path, table[name])
    if isinstance(scheme := keys.get("validation"), str):
        keys["validation"] = _HOLDOUT_FILE.sub(
            lambda found: f"{found[1]}({_beside(path, found[2] or found[3])})", scheme
        )
    return keys


def make_job(keys: dict[str, Any], where: str = "") -> Job:
    for key in keys:
        if key not in _KINDS:
            raise StreamfoldError(f"{where}a job has no key {key!r}.{suggestion(key, _KINDS)}")
    try:
        return msgspec.convert({key: _as_meant(key, keys[key]) for key in keys}, Job, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        raise StreamfoldError(
            f"{where}`{place}: {cause}." if place else f"{where}{cause}."
        ) from None


def _as_meant(key: str, value: Any) -> Any:
    """Allow `ignore = "id"` for a list of one, and `positive = 1` for the class "1"."""
    kind = _KINDS[key]
    if hasattr(value, "tolist"):  # numpy's scalars and arrays, and pandas' columns
        value = value.tolist()
    if key in _DURATION_KEYS and isinstance(value, str) and not is_duration(value):
        try:
            return _DURATION_KEYS[key](value)
        except ValueError:
            raise msgspec.ValidationError(
                f"Expected a number, or a duration such as 90s, 15m, 4h or 7d - at `$.{key}`"
            ) from None
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return [str(item) if isinstance(item, int | float) else item for item in items]
    if get_origin(kind) is dict and isinstance(value, dict):
        return {str(name): factor for name, factor in value.items()}
    if kind in (str, str | None) and isinstance(value, int | float | Path | datetime.date):
        return str(value)
    return value


def _beside(job_file: Path, place: str) -> str:
    if place == "-" or "://" in place or place.startswith("generate:"):
        return place
    return str(job_file.parent / Path(place).expanduser())
