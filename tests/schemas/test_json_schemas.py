import json

import jsonschema

from schemas.generate import FOLDER, schema_files
from streamfold import evaluate
from tests.frames import mixed_frame


def test_the_files_are_in_step_with_the_types():
    stored = {path: path.read_text(encoding="utf-8") for path in FOLDER.glob("*.json")}
    assert stored == schema_files(), "run: uv run schemas/generate.py"


def test_a_real_report_fits_its_schema():
    report = evaluate(mixed_frame(), ["naive-bayes", "majority"], "cross:k=5").to_dict()
    jsonschema.validate(report, json.loads((FOLDER / "report.json").read_text(encoding="utf-8")))
