"""Flink's REST API."""

from typing import Any
from urllib.parse import urlsplit

import requests

from streamfold.cluster.client.causes import real_cause
from streamfold.errors import StreamfoldError

_DEFAULT_PORT = 8081


class FlinkRest:
    """A cluster's JobManager, named by a URL or by HOST:PORT."""

    def __init__(self, url: str, timeout: float = 60) -> None:
        self._timeout = timeout
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self.port = parts.port or (443 if parts.scheme == "https" else _DEFAULT_PORT)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
                raise ValueError
        except ValueError:
            raise StreamfoldError("a cluster is named like http://HOST:8081") from None
        self.host = parts.hostname
        self.tls = parts.scheme == "https"
        host = f"[{self.host}]" if ":" in self.host else self.host
        self.url = f"{parts.scheme}://{host}:{self.port}"

    def get(self, path: str) -> Any:
        return self.call("GET", path)

    def settings(self) -> dict[str, str]:
        return {entry["key"]: entry["value"] for entry in self.get("jobmanager/config")}

    @property
    def is_local(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    def call(self, method: str, path: str, body: Any = None) -> Any:
        try:
            with requests.Session() as session:
                # Flink's own client, which submits the job, goes through no proxy either.
                session.trust_env = self.tls
                response = session.request(
                    method, f"{self.url}/{path}", json=body, timeout=self._timeout
                )
            answer = response.json()
        except requests.JSONDecodeError:
            raise StreamfoldError(
                f"{self.url} is not a Flink cluster; give the address of Flink's web page"
            ) from None
        except requests.RequestException as error:
            raise StreamfoldError(
                f"no Flink cluster answers at {self.url} ({type(error).__name__}); "
                "check the address, or start one with `streamfold stack up`"
            ) from None
        if not response.ok:
            errors = answer.get("errors", ()) if isinstance(answer, dict) else ()
            cause = real_cause("\n".join(map(str, errors)))
            raise StreamfoldError(
                f"{self.url} answered {path} with HTTP {response.status_code}: {cause}"
            )
        return answer
