"""The routes of the server, as an ASGI application."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from streamfold.schemas import limits
from streamfold.schemas.messages import RequestError
from streamfold.serving.openapi import docs_page, openapi_document
from streamfold.serving.service import PredictionService
from streamfold.streams.formats.dicts import SampleError

_Endpoint = Callable[[Request], Awaitable[Response]]
_SAMPLES = msgspec.json.Decoder(dict[str, Any] | list[dict[str, Any]])
_FLAGS = {"false": False, "0": False, "true": True, "1": True, "": True}


def application(service: PredictionService, token: str | None, host: str) -> Starlette:
    """Make the application. With no token, it answers only requests to a loopback name."""
    document = openapi_document(service.predictor, needs_token=token is not None)

    async def predict(request: Request) -> Response:
        query = request.query_params if request.scope["query_string"] else {}
        if (explain := _FLAGS.get(query.get("explain", "false"))) is None:
            return _json(RequestError("`explain` must be true or false."), 400)
        return _predict(service, await request.body(), explain)

    async def health(_: Request) -> Response:
        return _json({"status": "ok"})

    async def openapi(_: Request) -> Response:
        return _json(document)

    async def docs(_: Request) -> Response:
        return HTMLResponse(docs_page(document))

    routes = [
        Route("/predict", _guarded(predict, token), methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", _guarded(openapi, token)),
        Route("/docs", _guarded(docs, token)),
    ]
    # A web page could otherwise reach the server, by pointing its own host name at loopback.
    names = ["localhost", "127.0.0.1", "[::1]", host]
    checks = [] if token else [Middleware(TrustedHostMiddleware, allowed_hosts=names)]
    return Starlette(routes=routes, middleware=checks, max_body_size=limits.REQUEST_BYTES)


def _predict(service: PredictionService, body: bytes, explain: bool) -> Response:
    try:
        given = _SAMPLES.decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return _json(
            RequestError(f"The body must be a JSON object, or a list of them: {error}"), 400
        )
    samples = given if isinstance(given, list) else [given]
    if len(samples) > (most := limits.EXPLAINED_SAMPLES if explain else limits.REQUEST_SAMPLES):
        return _json(RequestError(f"This request may have at most {most:,} samples."), 413)
    try:
        messages = service.answer(samples, explain)
    except SampleError as error:
        index = error.row if samples is given else None
        return _json(RequestError(str(error), error.column, index), 422)
    return _json(messages if samples is given else messages[0])


def _guarded(endpoint: _Endpoint, token: str | None) -> _Endpoint:
    if token is None:
        return endpoint

    async def guarded(request: Request) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode()):
            return await endpoint(request)
        refusal = _json(RequestError("Send the token, as `Authorization: Bearer TOKEN`."), 401)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    return guarded


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
