"""A SPEC names a model, scheme or generator and sets its options: `name:key=value,...`."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import inspect

from streamfold.errors import StreamfoldError


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Annotate each field with `msgspec.Meta`: its limits and description are shown to users."""


class OptionHelp(NamedTuple):
    name: str
    default: object
    allowed: str
    description: str


Chosen = TypeVar("Chosen", bound=Options)

# Brackets keep the commas of a nested SPEC together: base=(hoeffding-tree:grace=50,tie=0.1).
_SETTING = re.compile(r"\s*([\w-]+)\s*=\s*(?:\((.*?)\)|([^,()]*?))\s*(?:,|$)")


def spec_name(spec: str, known: Collection[str], kind: str) -> str:
    """Return the name in a SPEC, checked against the known ones."""
    name = spec.partition(":")[0].strip()
    if name not in known:
        raise StreamfoldError(
            f"There is no {kind} {name!r}.{suggestion(name, known)} "
            f"Choose from: {', '.join(known)}."
        )
    return name


def spec_settings(spec: str) -> dict[str, str]:
    """Return the keys and values in a SPEC, still as text."""
    rest = spec.partition(":")[2].strip()
    settings: dict[str, str] = {}
    while rest:
        match = _SETTING.match(rest)
        if match is None:
            raise StreamfoldError(f"In {spec!r}: expected key=value at {rest!r}.")
        key = match[1].replace("-", "_")
        if key in settings:
            raise StreamfoldError(f"In {spec!r}: {key} is set twice.")
        settings[key] = match[2] or match[3] or ""
        rest = rest[match.end() :]
    return settings


def spec_options(spec: str, kind: type[Chosen]) -> Chosen:
    """Return the options in a SPEC, typed and checked."""
    settings = spec_settings(spec)
    known = {option.name: option for option in describe_options(kind)}
    for key in settings:
        if key not in known:
            raise StreamfoldError(
                f"In {spec!r}: there is no option {key!r}.{suggestion(key, known)} "
                f"Options: {', '.join(known) or 'none'}."
            )
    try:
        return msgspec.convert(settings, kind, strict=False)
    except msgspec.ValidationError as error:
        key = str(error).rpartition("`$.")[2].rstrip("`")
        if key not in known:
            raise StreamfoldError(f"In {spec!r}: {error}") from None
        raise StreamfoldError(
            f"In {spec!r}: {key} must be {known[key].allowed}, not {settings[key]!r}."
        ) from None


def describe_options(kind: type[Options]) -> Iterator[OptionHelp]:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    for field in info.fields:
        extra = getattr(field.type, "extra_json_schema", None) or {}
        default = None if field.required else field.default
        yield OptionHelp(
            field.encode_name, default, _allowed(field.type), extra.get("description", "")
        )


def suggestion(word: str, known: Collection[str]) -> str:
    """Return a sentence that offers the nearest known word, if one is near."""
    spellings = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), spellings, n=1)
    return "".join(f" Did you mean {spellings[near]!r}?" for near in nearest)


def _allowed(kind: Any) -> str:
    match kind:
        case inspect.Metadata():
            return _allowed(kind.type)
        case inspect.UnionType():
            choices = (part for part in kind.types if not isinstance(part, inspect.NoneType))
            return " or ".join(map(_allowed, choices))
        case inspect.LiteralType():
            return " or ".join(map(str, kind.values))
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType() | inspect.FloatType():
            bounds = {">": kind.gt, "≥": kind.ge, "<": kind.lt, "≤": kind.le}
            limits = [f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None]
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            return f"{noun} {' and '.join(limits)}".strip()
    return "text"
