"""`streamfold serve` in a process of its own."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager

from tests.commands import COMMAND


@contextmanager
def serving(*arguments, prefix=(), **environment):
    """Gives the server's URL. It must end cleanly on Ctrl-C."""
    command = [*prefix, *COMMAND, "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as server:
        try:
            lines = []
            while not (found := re.search(r"(http://\S+)/predict", "".join(lines))):
                lines.append(server.stderr.readline())
                assert lines[-1], "".join(lines)
            yield found[1]
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.stderr.read(), server.wait()) == ("", 0)
