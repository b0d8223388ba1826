"""Running the server."""

import ipaddress
import os
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import uvicorn

from streamfold.cluster.extra import require_kafka_extra
from streamfold.errors import StreamfoldError
from streamfold.persistence.model_file import SavedModel
from streamfold.pipeline.predictor import Predictor
from streamfold.serving.app import application
from streamfold.serving.service import PredictionService

TOKEN_VARIABLE = "STREAMFOLD_TOKEN"


def run_server(saved: SavedModel, trusted: str, host: str, port: int, follow: Path | None) -> None:
    """Serve until Ctrl-C. `trusted` is the SPEC that the user named, if any."""
    token = os.environ.get(TOKEN_VARIABLE) or None
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port, token))
        predictor = Predictor.of_saved(saved, [trusted])
        if follow is not None:
            require_kafka_extra("--follow")
            from streamfold.serving.follower import Follower, start_following

            start = start_following(follow, saved)
            predictor = Predictor(start.engine, saved.header.run)
        service = PredictionService(predictor)
        name = f"[{host}]" if ":" in host else host
        app = application(service, token, name)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", server_header=False))
        if follow is not None:
            follower = Follower(start, service, lambda: setattr(server, "should_exit", True))
            follower.start()
            stack.callback(follower.stop)
        address = f"http://{name}:{listener.getsockname()[1]}"
        print(f"Serving {predictor.spec} on {address}/predict", file=sys.stderr, flush=True)
        with suppress(KeyboardInterrupt):
            server.run([listener])


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if token is None and not ipaddress.ip_address(address[0]).is_loopback:
            raise StreamfoldError(
                f"Other machines can reach {host}, so the server needs a token. Put a long random "
                f"one in the environment variable {TOKEN_VARIABLE}."
            )
        return socket.create_server(address, family=family)
    except OSError as error:
        raise StreamfoldError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
