"""The route step's state, from format version 1."""

import numpy as np

from streamfold.schemas.arrays import State, grown

_ENTRY = np.dtype(
    [(name, "i8") for name in ("id", "deadline", "older", "size")]
    + [("slot", "i4"), ("label", "i4")]
)
_COUNTED = ("expired", "early_labels", "repeated_labels", "unmatched_labels", "repeated_ids")
_LATEST_TIME = (1 << 46) - 1
_NEVER = 1 << 62


def upgrade_memory(memory: State) -> State:
    """Upgrade the fields of a saved model's `RouteMemory`."""
    nothing = np.zeros(0, np.int32)
    return memory | {
        "dictionaries": _dictionaries(memory["dictionaries"], memory["baselines"]),
        "baselines": memory["baselines"] | {"waiting": [nothing, nothing]},
    }


def upgrade_route(state: State) -> State:
    """Upgrade the `router` and the `merger` in the state of a savepoint's route step."""
    router, merger = state["router"], state["merger"]
    names: list[list[str]] = [router["schema"]["numeric"], router["schema"]["nominal"], []]
    partitions = [
        {"rank": rank, "offset": offset, "time": time, "clock": _clock(time)}
        for rank, offset, time in merger["partitions"]
    ]
    return state | {
        "router": _router(router, names),
        "merger": merger | {"partitions": partitions, "names": names, "held": []},
    }


def _router(old: State, names: list[list[str]]) -> State:
    intake, settings, join = old["intake"], old["signature"]["settings"], old["join"]
    wait = "id" if settings["labels"] else "samples" if settings["delay"] else None
    added: State = dict.fromkeys(("time", "unwrap", "label_time")) | {
        key: [] for key in ("missing", "entities", "features", "only")
    }
    added["label_wait"] = f"{round(settings['label_wait'], 3):.15g}s" if wait == "id" else None
    added["delay"] = settings["delay"] or None
    clock = _clock(int(join["tally"]["clock"][0]) if wait == "id" else 0)
    # Deadlines were set by the unclipped clock, so they must keep their distance from it.
    clock["offset"] = int(join["tally"]["clock"][0]) - clock["now"] if wait == "id" else 0
    warm_up = {
        "first_warm": np.where(old["trained"] > 0, 0, _NEVER),
        "latest": intake["latest"],
        "count": 0,
    }
    return {
        "signature": old["signature"] | {"settings": settings | added},
        "schema": old["schema"],
        "rejections": {"groups": []},
        "intake": intake
        | {"dictionaries": _dictionaries(intake["dictionaries"], old["baselines"])},
        "waiting": {
            "wait": wait,
            "timeline": {
                "names": names,
                "rows": 0,
                "screen": {"clock": clock | {"late": intake["counts"].get("late", 0)}, "held": []},
                "order": {"clock": _clock(0), "held": []},
                "replay": {"labels": []},
            },
            "join": join and _join(join, names) | {"classes": old["classes"]},
        },
        "history": None,
        "monitors": None,
        "kept": old["kept"],
        "kept_names": names,
        "dispatcher": {key: old[key] for key in ("run", "placement", "baselines", "trained")}
        | {
            "warm_up": warm_up,
            "classes_seen": old["classes"],
            "classes_known": old["classes"],
        },
    }


def _dictionaries(old: State, baselines: State) -> State:
    """The baselines counted each class. Names count as last seen when they first came."""
    count = len(old["classes"])
    classes = {
        "names": old["classes"],
        "counts": grown(baselines["counts"], (count,)),
        "last_seen": np.arange(count),
        "candidates": {},
    }
    categories = {
        column: dict.fromkeys(("size", "next_code", "seen"), len(names))
        | dict.fromkeys(("gaps", "returns", "next_sweep"), 0)
        | {
            "names": names,
            "codes": np.arange(len(names), dtype=np.int32),
            "last_seen": np.arange(len(names)),
        }
        for column, names in old["categories"].items()
    }
    return {"classes": classes, "categories": categories}


def _clock(time: int) -> State:
    zeros = ("offset", "set_back", "left_at", "left_offset", "ahead", "behind", "outliers", "late")
    return dict.fromkeys(zeros, 0) | {
        "started": int(time > 0),
        "now": min(time, _LATEST_TIME),
        "gap": 0.0,
        "times_ahead": np.zeros(8, np.int64),
    }


def _join(old: State, names: list[list[str]]) -> State:
    entries = np.zeros(len(old["entries"]), _ENTRY)
    for name in old["entries"].dtype.names:
        entries[name] = old["entries"][name]
    pending, words = old["shelf"], old["shelf"]["words"]
    slots = len(pending["columns"]["sample"])
    spans = grown(np.column_stack([words["first"], words["length"]]), (slots, 2))[:slots]
    return {
        "entries": entries,
        "free": pending["free"],
        "counts": {name: int(old["tally"][name][0]) for name in _COUNTED} | {"crowded_out": 0},
        "samples": {
            "names": names,
            "columns": pending["columns"],
            "heaps": {"words": {"spans": spans, "items": words["buckets"]}},
        },
    }
