"""Writes the JSON Schemas in this folder from the types: uv run schemas/generate.py"""

import json
from pathlib import Path

import msgspec

from streamfold.schemas.job import Job
from streamfold.schemas.messages import Label, Prediction, Rejection
from streamfold.schemas.reports import Report

FOLDER = Path(__file__).parent
TYPES = {
    "job": Job,
    "label": Label,
    "prediction": Prediction,
    "rejection": Rejection,
    "report": Report,
}


def schema_files() -> dict[Path, str]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        FOLDER / f"{name}.json": json.dumps(dialect | msgspec.json.schema(kind), indent=1) + "\n"
        for name, kind in TYPES.items()
    }


if __name__ == "__main__":
    for path, text in schema_files().items():
        path.write_text(text, encoding="utf-8")
