"""A folder of saved models, which a save changes whole or not at all.

A save writes its files to a scratch folder, and commits by renaming that to `.saved`. It then moves
the files up. Readers look in `.saved` first, so a crash between two moves loses nothing.
"""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamfold.errors import StreamfoldError
from streamfold.outputs import writing
from streamfold.persistence.model_file import SavedModel
from streamfold.persistence.object_store import is_remote, local_copy, upload

SUFFIX = ".streamfold"
_COMMITTED = ".saved"


def file_name(spec: str) -> str:
    """Name a model's file. A hash tells apart SPECs that had to be simplified."""
    plain = re.sub(r"[^a-z0-9-]+", "_", spec.lower())[:80]
    tag = "" if plain == spec else "-" + hashlib.sha256(spec.encode()).hexdigest()[:8]
    return plain + tag + SUFFIX


def saved_model(place: str | Path, spec: str) -> SavedModel:
    """Open one model, given a folder of saved models or the file itself."""
    place, name = local_copy(place), file_name(spec)
    return SavedModel(_files(place).get(name, place / name) if place.is_dir() else place)


def saved_models(place: Path) -> list[SavedModel]:
    place = local_copy(place)
    paths = [path for _, path in sorted(_files(place).items())] if place.is_dir() else [place]
    if not paths:
        raise StreamfoldError(f"{place} holds no saved model (no {SUFFIX} file).")
    return [SavedModel(path) for path in paths]


def chosen_model(place: Path, spec: str | None) -> SavedModel:
    """Open the model that the user names, or the only one."""
    found = {saved.header.spec: saved for saved in saved_models(place)}
    if spec is None and len(found) == 1:
        return found.popitem()[1]
    if spec not in found:
        raise StreamfoldError(f"Choose a model of {place} with --model: {', '.join(found)}.")
    return found[spec]


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Give a scratch folder, whose files all move into `folder` if the block ends well."""
    if is_remote(folder):
        with writing(folder), tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
            upload(Path(scratch), folder)
        return
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        _finish_save(folder)
        with tempfile.TemporaryDirectory(".partial", ".", folder) as scratch:
            (staged := Path(scratch, _COMMITTED)).mkdir()
            yield staged
            staged.rename(folder / _COMMITTED)
        _finish_save(folder)


def _finish_save(folder: Path) -> None:
    if (committed := folder / _COMMITTED).is_dir():
        for path in committed.iterdir():
            path.replace(folder / path.name)
        committed.rmdir()


def _files(folder: Path) -> dict[str, Path]:
    places = (folder, folder / _COMMITTED)
    return {path.name: path for place in places for path in place.glob(f"*{SUFFIX}")}
