"""Running the command line as a user does, and looking at the processes that it starts."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

STREAMFOLD = str(Path(sys.executable).with_name("streamfold"))
# Only to catch a hang.
PATIENCE = 600


def streamfold(*arguments, status=0, **options):
    command = [STREAMFOLD, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == status, done.stderr
    return done


def answer(*arguments, **options):
    return json.loads(streamfold(*arguments, "--json", **options).stdout)


def refusal(*arguments, **options):
    """The one line of an error."""
    errors = streamfold(*arguments, status=1, **options).stderr
    assert "Traceback" not in errors
    return errors.splitlines()[-1]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.25)
    return result


def write_job(path, **keys):
    security = keys.pop("kafka", {})
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    lines += ["[kafka]", *(f"{key} = {json.dumps(value)}" for key, value in security.items())]
    path.write_text("\n".join(lines))
    return path


def family(*pids):
    parents = [psutil.Process(pid) for pid in pids]
    return parents + [child for each in parents for child in each.children(recursive=True)]


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def listening_hosts(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            ports = process.net_connections("tcp")
            hosts |= {port.laddr.ip for port in ports if port.status == psutil.CONN_LISTEN}
    return {host.removeprefix("::ffff:") for host in hosts}
