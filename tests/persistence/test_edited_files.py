"""An edited saved model with good checksums loads or is refused, and never ends the process."""

import io
import os
import subprocess
import sys
import warnings
from pathlib import Path
from zipfile import ZipFile

import msgspec
import numpy as np

from streamfold import StreamfoldError, evaluate
from streamfold.persistence.loading import saved_rules
from streamfold.persistence.model_folder import file_name, saved_model
from tests.released.make_models import rows, small_specs

EDITS_PER_MODEL = 400 if os.environ.get("STREAMFOLD_LONG") else 12
NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 7, 100, 65_536, 2**31 - 1, 2**40, -(2**62), 2**62]


def edited_array(array, rng):
    kind = rng.integers(8)
    if kind == 0 and array.ndim:
        axis = rng.integers(array.ndim)
        return np.take(array, np.arange(rng.integers(array.shape[axis] + 1)), axis)
    if kind == 1:
        return np.zeros(array.shape, rng.choice(["i1", "i4", "f4", ">i8"]))
    if array.size == 0:
        return np.ones((2,) * array.ndim, array.dtype)
    array = array.copy()
    part = array.reshape(-1)
    if kind == 2:
        # Some arrays hold records of another type, so this writes where no dtype would.
        words = part.view(np.uint8)[: part.nbytes // 4 * 4].view(np.int32)
        part = words if len(words) else part
    while part.dtype.names:
        part = part[rng.choice(part.dtype.names)]
    values = NUMBERS + [np.nan, np.inf, -np.inf] * (part.dtype.kind == "f")
    # The first entries are the likeliest to be in use.
    place = int(len(part) * rng.random() ** 3)
    part[place] = np.array(values[rng.integers(len(values))]).astype(part.dtype)
    return array


def edited_document(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.95:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key = keys[rng.integers(len(keys))]
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = edited_document(value[key], rng)
        return value
    choices = NUMBERS * (5 if type(value) is int else 0) + [None, "x", [], {}, 0.5, True, 3]
    return choices[rng.integers(len(choices))]


def write_edited(original, path, rng):
    with ZipFile(original) as source, ZipFile(path, "w") as target:
        arrays = rng.random() < 0.7
        names = [name for name in source.namelist() if name.endswith(".npy") == arrays]
        chosen = rng.choice(names)
        for name in source.namelist():
            data = source.read(name)
            if name == chosen and arrays:
                edited = edited_array(np.load(io.BytesIO(data)), rng)
                np.save(buffer := io.BytesIO(), edited)
                data = buffer.getvalue()
            elif name == chosen:
                data = msgspec.msgpack.encode(edited_document(msgspec.msgpack.decode(data), rng))
            target.writestr(name, data)


def fuzz(folder):
    specs = [spec for spec in small_specs() if not spec.startswith("river")]
    evaluate(rows(0, 1500), specs, ignore="note", save=folder)
    more, path, refused = rows(1500, 1800), folder / "edited", 0
    for spec in specs:
        for seed in range(EDITS_PER_MODEL):
            print(spec, seed, flush=True)
            write_edited(
                folder / file_name(spec), path, np.random.default_rng([seed, *spec.encode()])
            )
            try:
                saved_rules(saved_model(path, spec))
                evaluate(more, load=path)
            except StreamfoldError:
                refused += 1
    assert 0 < refused < len(specs) * EDITS_PER_MODEL


def test_edited_files_load_or_get_a_clear_error(tmp_path):
    command = [sys.executable, "-m", "tests.persistence.test_edited_files", tmp_path]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, (done.stdout.splitlines()[-1:], done.stderr[-3000:])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fuzz(Path(sys.argv[1]))
