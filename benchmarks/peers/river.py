"""River, in an environment of its own: it needs a newer numpy than PyFlink allows."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measures import Measure

VERSION = "0.28.0"
LACKS = {"aue"}
_ENVIRONMENT = ["--isolated", "--no-project", "--python", sys.executable]
# -P keeps this folder, with its own river.py, off the import path.
PYTHON = ["uv", "run", "-q", *_ENVIRONMENT, "--with", f"river=={VERSION}", "python", "-P"]


@contextmanager
def started():
    """Gives a function that measures a model on a stream."""
    script = Path(__file__).with_name("time_river.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*PYTHON, script], **pipes) as process:

        def measure(model, data, cap):
            request = {"file": data.file, "categories": data.categories, "model": model, "cap": cap}
            print(json.dumps(request), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise SystemExit(f"River failed on {model}; its error is above.")
            return Measure(**json.loads(answer))

        yield measure
