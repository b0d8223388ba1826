"""One prediction at a time: in Python beside River, and over HTTP."""

import inspect
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import streamfold
from benchmarks.peers import river
from benchmarks.tables import table, write_section
from streamfold.cluster.local.broker import Broker
from streamfold.streams.kafka.writer import TopicWriter
from tests.operators import rig
from tests.serving.server import serving

TRAINED_ON, SECONDS, RATE = 50_000, 10, 1000
ROWS = rig.generated("rbf", TRAINED_ON + RATE * (SECONDS + 10))
ASKED = ROWS[-2000:].drop("class").to_dicts()


def microseconds(model, samples):
    """The best of five passes."""
    import time

    passes = []
    for _ in range(5):
        started = time.perf_counter()
        for sample in samples:
            model.predict_one(sample)
        passes.append(time.perf_counter() - started)
    return min(passes) / len(samples) * 1e6


def time_river():
    script = f"""
import json, sys
from river import forest
{inspect.getsource(microseconds)}
rows, asked = json.load(sys.stdin)
model = forest.ARFClassifier(n_models=10, seed=1)
for row in rows:
    label = row.pop("class")
    model.learn_one(row, label)
print(microseconds(model, asked))
"""
    given = json.dumps([ROWS[:TRAINED_ON].to_dicts(), ASKED])
    return float(subprocess.check_output([*river.PYTHON, "-c", script], input=given, text=True))


def load_test(url, folder):
    """Requests a second, and the 99th percentile of their latency in milliseconds."""
    (script := folder / "post.lua").write_text(
        f"wrk.method = 'POST'\nwrk.body = [[{json.dumps(ASKED[0])}]]\n"
        "function done(_, latency) print('p99 ' .. latency:percentile(99)) end"
    )
    command = ["taskset", "-c", "1", "wrk", "-t1", "-c8", f"-d{SECONDS}", "-s", script]
    printed = subprocess.check_output([*command, f"{url}/predict"], text=True)
    if "Non-2xx" in printed or "Socket errors" in printed:
        raise SystemExit(printed)
    rate, p99 = (
        float(re.search(rf"{key}\s+(\S+)", printed)[1]) for key in ("Requests/sec:", "p99")
    )
    return f"{rate:,.0f}", f"{p99 / 1000:.1f}"


@contextmanager
def producing(topic):
    stopping = threading.Event()

    def produce():
        started, records, step = time.monotonic(), rig.as_json(ROWS[TRAINED_ON:]), RATE // 100
        with TopicWriter(topic) as writer:
            for sent in range(0, len(records), step):
                if stopping.wait(started + sent / RATE - time.monotonic()):
                    return
                writer.write(records[sent : sent + step])

    (thread := threading.Thread(target=produce)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def main():
    one_core = ("taskset", "-c", "0")
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch, "kafka")) as broker:
        folder, topic = Path(scratch), f"kafka://{broker.address}/samples"
        (job := folder / "job.toml").write_text(f'source = "{topic}"\ntarget = "class"\n')
        rig.produce(topic, ROWS[:TRAINED_ON])
        specs = ["auto", "arf", "hoeffding-tree"]
        keys = {"engine": "local", "bounded": True, "save": folder / "models"}
        models = streamfold.evaluate(job, specs, **keys).models
        peer = time_river()
        calls = [[f"River {river.VERSION}, ARF of 10 trees", f"{peer:.1f}", ""]]
        for spec in specs:
            ours = microseconds(models[spec], ASKED)
            calls.append([f"`{spec}`", f"{ours:.1f}", f"{peer / ours:.2f}"])
        arguments = (folder / "models", "--model", "auto")
        with serving(*arguments, prefix=one_core) as url:
            requests = [["`auto`", *load_test(url, folder)]]
        with serving(*arguments, "--follow", job, prefix=one_core) as url, producing(topic):
            time.sleep(3)
            requests.append(
                [f"`auto`, following {RATE:,} records a second", *load_test(url, folder)]
            )
    text = "\n\n".join(
        [
            table(["`predict_one`", "µs", "Speed, as a ratio to River"], calls),
            table(["Over HTTP", "Requests/s", "p99, ms"], requests),
        ]
    )
    print(text)
    if "--write" in sys.argv:
        write_section("serving.md", "serving", text)


if __name__ == "__main__":
    main()
