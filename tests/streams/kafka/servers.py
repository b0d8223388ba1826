"""Servers for the tests: a real schema registry, a gateway in front of it, and a token issuer."""

import base64
import json
import ssl
import tarfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
import requests
from cryptography.hazmat.primitives.asymmetric import rsa

from streamfold.cluster.local import java
from streamfold.cluster.local.jars import fetch_jars
from streamfold.cluster.local.processes import LOOPBACK, Service, free_port


@contextmanager
def apicurio(folder):
    """Apicurio Registry, in memory. Gives the URL of its Confluent-compatible API."""
    (archive,) = fetch_jars(Path(__file__).with_name("registry_pin.txt"), "Apicurio Registry")
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    port, service = free_port(), Service(folder, "registry", detached=False)
    options = [*java.LIGHT_DUTY, f"-Dquarkus.http.host={LOOPBACK}", f"-Dquarkus.http.port={port}"]
    service.start([java.JAVA, *options, "-jar", next(folder.glob("*-runner.jar"))])
    try:
        service.wait_until(lambda: b"Listening on" in service.log.read_bytes())
        yield f"http://{LOOPBACK}:{port}/apis/ccompat/v6"
    finally:
        service.kill()


class _Server:
    """Answers on loopback, with TLS if it has a certificate, and to one user if it has a login."""

    def __init__(self, certificate=None, login=None):
        self.port, self._certificate, self._login = free_port(), certificate, login
        self.url = f"{'https' if certificate else 'http'}://{LOOPBACK}:{self.port}"

    def __enter__(self):
        answer, login = self.answer, self._login

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                given = self.headers.get("Authorization", "").removeprefix("Basic ")
                allowed = not login or base64.b64decode(given).decode() == ":".join(login)
                status, content = answer(self, body) if allowed else (401, b"{}")
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, self.port), Handler)
        if self._certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            self._certificate.configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def stopped(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


class Gateway(_Server):
    """Passes requests on to a registry. Stopping it makes an outage that loses no schema."""

    def __init__(self, registry, **options):
        super().__init__(**options)
        self._registry = registry

    def answer(self, request, body):
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type")}
        url = self._registry + request.path
        response = requests.request(request.command, url, data=body, headers=headers, timeout=60)
        return response.status_code, response.content


class Issuer(_Server):
    """Gives signed tokens for OAuth's client credentials grant. `keys` checks them."""

    def __init__(self, **options):
        super().__init__(**options)
        self._key = rsa.generate_private_key(65537, 2048)
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        self.keys = json.dumps({"keys": [public | {"kid": "1", "alg": "RS256"}]})
        self.tokens = []

    def answer(self, request, body):
        if b"grant_type=client_credentials" not in body:
            return 400, b"{}"
        now = int(time.time())
        claims = {"sub": self._login[0], "aud": "kafka", "iat": now, "exp": now + 3600}
        self.tokens.append(token := jwt.encode(claims, self._key, "RS256", {"kid": "1"}))
        return 200, json.dumps({"access_token": token, "expires_in": 3600}).encode()
