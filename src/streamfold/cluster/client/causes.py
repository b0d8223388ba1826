"""The one line that matters in a Flink stack trace, with its cure."""

import re

from streamfold.operators import FAULT

_INSTALL = "install streamfold[flink] on every TaskManager, and name that Python with --python"
# The first pattern that matches wins.
_KNOWN = {
    f"{FAULT}(.*)": "{}",
    r"StreamfoldError: (.*)": "{}",
    r'Cannot run program "([^"]*)"': f"the workers cannot run the Python {{!r}}; {_INSTALL}",
    r"No module named '?([\w.]+)": f"the workers' Python has no module {{!r}}; {_INSTALL}",
    r"Failed to execute the command: (\S+)": f"the workers' Python {{!r}} failed; {_INSTALL}",
    r"NoResourceAvailableException": (
        "the cluster has too few free slots; add a TaskManager or lower `parallelism`"
    ),
    r"SaslAuthenticationException|Could not read (?:file|directory) .* for property": (
        "the cluster could not log in to Kafka; the JobManager and every TaskManager need the "
        "password, in the same environment variable or file as here"
    ),
    r"TopicAuthorizationException: (.*)|TransactionalIdAuthorizationException: (.*)": (
        "Kafka denies access ({}); ask for an ACL that allows it"
    ),
    r"No resolvable bootstrap urls|Timed out waiting for a node assignment": (
        "the cluster cannot reach Kafka; use an address that works from its machines too"
    ),
    r"Failed to create directory for shared state: (\S+)": (
        "the cluster cannot write checkpoints to {}; set `checkpoints` to a folder that it can"
    ),
    r"Cannot find checkpoint or savepoint file/directory '([^']*)'": (
        "the cluster cannot see {}; keep savepoints where it and this command both can"
    ),
    r"OutOfMemoryError: (.*)": "Flink ran out of memory ({}); give the models a smaller budget",
}
_EXCEPTION = re.compile(r"^(?:Caused by: )?(?:[\w$]+\.)*(\w*(?:Error|Exception)\b.*)", re.MULTILINE)
# gRPC says this whenever a worker goes away, whatever the reason.
_NOISE = re.compile("Multiplexer hanging up|CANCELLED|_MultiThreadedRendezvous")
_PASSING = re.compile(r"kafka\.common\.errors\.(Timeout|Disconnect|Network|NotLeader\w*)Exception")


def real_cause(trace: str) -> str:
    for pattern, message in _KNOWN.items():
        if found := re.search(pattern, trace):
            return message.format(*filter(None, found.groups()))
    lines = [line for line in _EXCEPTION.findall(trace) if not _NOISE.search(line)]
    return str((lines or trace.strip().splitlines() or ["it gave no reason"])[-1])[:500].strip()


def is_outage(trace: str) -> bool:
    """Whether Kafka was away, which waiting may cure."""
    return _PASSING.search(trace) is not None
