"""A client of the schema registry's REST API."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote

import msgspec
import requests
from requests.auth import HTTPBasicAuth

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import Credentials, is_web_address
from streamfold.streams.formats.registry_schema import RegisteredSchema
from streamfold.streams.kafka.credentials import read_password, tls_context

T = TypeVar("T")

RETRY_SECONDS = 1.0
# How long a command waits for the registry before a job has started. A running job has no limit.
START_SECONDS = 60

_REQUEST_SECONDS = 5
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


class RegistryDownError(StreamfoldError):
    """The registry gave no answer. The same request may work later."""


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int | str


class _Answer(msgspec.Struct):
    schema: str = ""
    format: str | None = msgspec.field(name="schemaType", default=None)
    references: list[_Reference] | None = None
    id: int = 0
    error_code: int = 0
    message: str = ""


class Registry:
    def __init__(self, url: str, credentials: Credentials) -> None:
        if not is_web_address(url):
            raise StreamfoldError(
                "`schema_registry` must be an http(s) URL with no user or password in it; "
                "put `username` and `password_env` in the job file's [kafka.registry] table"
            )
        self._url, self._credentials = url.rstrip("/"), credentials
        self._schemas: dict[int, RegisteredSchema] = {}
        # A mistake in these would otherwise look like an outage.
        if credentials.ca_file or credentials.cert_file:
            tls_context(credentials)

    def schema(self, schema_id: int) -> RegisteredSchema | None:
        """Look up a schema and all that it refers to. None if the registry has no such id."""
        if schema_id not in self._schemas:
            # The id is a signed integer there.
            if (
                schema_id >= 1 << 31
                or (answer := self._call(f"schemas/ids/{schema_id}")).error_code
            ):
                return None
            references: dict[str, str] = {}
            self._gather(answer, references, set())
            kind = answer.format or "AVRO"
            self._schemas[schema_id] = RegisteredSchema(kind, answer.schema, references)
        return self._schemas[schema_id]

    def register(self, subject: str, avro_schema: str) -> int:
        answer = self._call(f"subjects/{quote(subject, safe='')}/versions", {"schema": avro_schema})
        if answer.error_code:
            raise StreamfoldError(
                f"the schema registry refused a schema for {subject!r}: {answer.message[:300]}"
            )
        return answer.id

    def _gather(self, answer: _Answer, references: dict[str, str], seen: set[str]) -> None:
        for each in answer.references or ():
            if each.name not in seen:
                seen.add(each.name)
                version = quote(str(each.version), safe="")
                path = f"subjects/{quote(each.subject, safe='')}/versions/{version}?deleted=true"
                if not (inner := self._call(path)).error_code:
                    self._gather(inner, references, seen)
                    references[each.name] = inner.schema

    def _call(self, path: str, body: dict[str, str] | None = None) -> _Answer:
        """Give the registry's own answer, which may be an error such as an unknown id."""
        own, auth = self._credentials, None
        if own.username:
            password = read_password(own, "schema registry")
            auth = HTTPBasicAuth(own.username.encode(), password.encode())
        try:
            response = requests.request(
                "POST" if body else "GET",
                f"{self._url}/{path}",
                json=body,
                headers={"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE},
                auth=auth,
                verify=own.ca_file or True,
                cert=own.cert_file and (own.cert_file, own.key_file or own.cert_file),
                timeout=_REQUEST_SECONDS,
            )
        except requests.RequestException as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise self._refusal("has a certificate that is not trusted", "`ca_file`") from None
            raise self._down(type(error).__name__) from None
        status = response.status_code
        if status in (401, 403):
            raise self._refusal(f"refused this user (HTTP {status})", "`username` and the password")
        try:
            answer = msgspec.json.decode(response.content, type=_Answer)
        except ValueError:
            answer = _Answer()
        # A proxy's 404, or one for a wrong URL, says nothing about the schema.
        refused = status in (404, 409, 422) and answer.error_code not in (0, 404)
        if refused or (response.ok and (answer.schema or answer.id)):
            return answer
        raise self._down(f"HTTP {status}")

    def _down(self, cause: str) -> RegistryDownError:
        return RegistryDownError(f"the schema registry at {self._url} does not answer ({cause})")

    def _refusal(self, cause: str, keys: str) -> StreamfoldError:
        return StreamfoldError(
            f"the schema registry at {self._url} {cause}; check {keys} under [kafka.registry]"
        )


def report_outage(error: RegistryDownError) -> None:
    logging.getLogger(__name__).warning("Waiting, as %s.", error)


def when_registry_answers(attempt: Callable[[], T], seconds: float = START_SECONDS) -> T:
    """Try again for as long as the registry is down, up to this many seconds."""
    deadline, reported = time.monotonic() + seconds, False
    while True:
        try:
            return attempt()
        except RegistryDownError as error:
            if time.monotonic() > deadline:
                raise StreamfoldError(f"{error}; check `schema_registry`") from None
            if not reported:
                report_outage(error)
            reported = True
        time.sleep(RETRY_SECONDS)
