"""The server's OpenAPI document, and a page that shows it."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from streamfold.pipeline.predictor import Predictor
from streamfold.schemas import limits
from streamfold.schemas.features import Schema
from streamfold.schemas.messages import ExplainedPrediction, Prediction, RequestError

_SAMPLE = {"$ref": "#/components/schemas/Sample"}


def openapi_document(predictor: Predictor, needs_token: bool) -> dict[str, Any]:
    (plain, explained, error), components = msgspec.json.schema_components(
        (Prediction, ExplainedPrediction, RequestError), ref_template="#/components/schemas/{name}"
    )
    refusals = {
        "400": "The body is not a JSON object or a list of them.",
        **({"401": "The token is missing or wrong."} if needs_token else {}),
        "413": f"The request has over {limits.REQUEST_BYTES:,} bytes or {limits.REQUEST_SAMPLES:,} "
        f"samples ({limits.EXPLAINED_SAMPLES} with explain).",
        "422": "A sample has a bad value. The answer names its column.",
    }
    explain = {
        "name": "explain",
        "in": "query",
        "description": "Add the features that moved the predicted class's probability most.",
        "schema": {"type": "boolean", "default": False},
    }
    answer = _body(_one_or_many({"anyOf": [plain, explained]}))
    predict = {
        "summary": "Predict one sample, or a list. Nothing is learnt or remembered.",
        "parameters": [explain],
        "requestBody": {"required": True, **_body(_one_or_many(_SAMPLE))},
        "responses": {"200": {"description": "A prediction for each sample.", **answer}}
        | {code: {"description": text, **_body(error)} for code, text in refusals.items()},
        "security": [{"token": []}] if needs_token else [],
    }
    health = {"summary": "Say that the server is up.", "responses": {"200": {"description": "Up."}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"Streamfold: {predictor.spec}", "version": version("streamfold")},
        "paths": {"/predict": {"post": predict}, "/health": {"get": health}},
        "components": {
            "schemas": {"Sample": _sample_schema(predictor.schema), **components},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def docs_page(document: dict[str, Any]) -> str:
    """Render one page that needs no scripts and fetches nothing."""
    source = files(__package__).joinpath("docs.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True).from_string(source).render(document)


def _sample_schema(schema: Schema) -> dict[str, Any]:
    named = ["string", "number", "boolean", "null"]
    kinds = (
        (schema.keys, named, "Names an entity."),
        (schema.numeric, ["number", "string", "null"], "A number."),
        (schema.nominal, named, "A category."),
        (schema.text, ["string", "null"], "Free text."),
        ([schema.id], named, "Names the sample in the answer."),
        ([schema.time], ["string", "number"], "The event's time."),
    )
    properties = {
        name: {"type": types, "description": description}
        for names, types, description in kinds
        for name in names
        if name is not None
    }
    return {
        "type": "object",
        "description": "A column that is absent is missing. A dotted name may be given nested.",
        "properties": properties,
        "required": [schema.time] if schema.time else [],
    }


def _one_or_many(item: dict[str, Any]) -> dict[str, Any]:
    return {"oneOf": [item, {"type": "array", "items": item}]}


def _body(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
