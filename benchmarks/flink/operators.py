"""Each operator's cost in processor time, and from it an estimate for larger clusters.

The Python steps are timed in this process, on encoded blocks. What Flink adds is timed on a
cluster: carrying a byte over a hop, and reading a record and handing it to pack.
"""

import argparse
import time
from collections import Counter

import numpy as np

from benchmarks.flink.stack import new_stack, samples
from benchmarks.flink.throughput import fill, ours
from benchmarks.tables import table, write_section
from streamfold.cluster.start import Start
from streamfold.operators.state.journal import decode_input
from streamfold.pipeline.steps import Arrival
from streamfold.schemas.blocks import Origins, RoutedBlock, VotedBlock
from streamfold.schemas.codec import decode, encode
from streamfold.schemas.job import Job
from streamfold.schemas.launch import Backlog, Launch
from streamfold.streams.kafka.outgoing import report_messages
from streamfold.streams.kafka.records import infer_schema, parse_records
from tests.operators import rig

STEPS = ("pack", "route", "learn", "score")
BATCH = 32_768
CORES = (2, 8, 32, 128)
# A name, the keys of the job, its units, and how many samples to time it on.
JOBS = [
    ("One tree", {}, 1, 2_000_000),
    ("Tree, `cross:k=10`", {"validation": "cross:k=10"}, 10, 1_000_000),
    ("ARF, `cross:k=10`", {"models": ("arf",), "validation": "cross:k=10"}, 100, 100_000),
]


def step_costs(frame, keys):
    """For each step: its seconds per sample, and the bytes per sample that it is given."""
    values = rig.as_json(frame)
    keys = {"models": ("hoeffding-tree",)} | keys
    job = Job(source="kafka://unused:9092/samples", target="class", bounded=True, **keys)
    backlog = Backlog(from_labels=False, partition=0, start=0, end=len(frame), last=len(frame) - 1)
    schema = infer_schema(values[:4000].to_list(), job)
    launch = Launch(job=job, schema=schema, run="benchmark", backlogs=(backlog,))
    engine = Start.of(launch).engine
    engine.route.seek()
    seconds, sizes = Counter(), Counter()

    def timed(name, size, work):
        start = time.thread_time()
        result = work()
        seconds[name] += time.thread_time() - start
        sizes[name] += size
        return result

    def pack(records, offsets):
        zeros = np.zeros(len(records), np.int32)
        origins = Origins(zeros.astype(bool), zeros, offsets, offsets)
        block = parse_records(schema, records, origins, ("samples", None))
        return encode(Arrival.of(block, origins))

    def route(packed):
        return [*map(encode, engine.route.process(decode_input(packed)).blocks)]

    def learn(block):
        return encode(engine.shards[0].process(decode(block, RoutedBlock)))

    def report(voted):
        readings = engine.score.process([decode(voted, VotedBlock)]).reports
        return report_messages(reading.report() for reading in readings)

    def run(start):
        records = values.slice(start, BATCH).to_list()
        offsets = start + np.arange(len(records))
        packed = timed("pack", sum(map(len, records)), lambda: pack(records, offsets))
        blocks = timed("route", len(packed), lambda: route(packed))
        for block in blocks:
            voted = timed("learn", len(block), lambda block=block: learn(block))
            timed("score", len(voted), lambda voted=voted: report(voted))

    # The first batch loads the kernels.
    run(0)
    seconds.clear()
    sizes.clear()
    for start in range(BATCH, len(frame), BATCH):
        run(start)
    count = len(frame) - BATCH
    return {name: (seconds[name] / count, sizes[name] / count) for name in STEPS}


def hop_cost(stack, blocks=400, size=2 << 20):
    """Processor seconds per byte, for going from one keyed Python operator to the next."""
    from pyflink.common import Row, Types
    from pyflink.datastream import KeyedProcessFunction

    from streamfold.operators.functions import KEYED_BYTES
    from streamfold.operators.graph import configuration
    from streamfold.operators.internals.jvm import keyed_by_first

    class Forward(KeyedProcessFunction):
        def process_element(self, data, context):
            yield Row(0, data)

    def seconds(hops):
        env = rig.remote_environment(stack.cluster)
        env.configure(configuration(Job(source="-")))
        env.set_parallelism(1)
        numbers = env.from_collection(range(blocks), Types.INT())
        stream = numbers.map(lambda _: Row(0, bytes(size)), KEYED_BYTES)
        for _ in range(hops):
            stream = keyed_by_first(stream).process(Forward(), KEYED_BYTES)
        running = rig.ClusterJob(stack.cluster, env)
        used = [stack.clocks()[1]]
        running.until(lambda: used.append(stack.clocks()[1]) or running.state == "FINISHED", 0.1)
        return max(used) - used[0]

    _, few, many = seconds(1), seconds(1), seconds(5)
    return (many - few) / (4 * blocks * size)


def estimate(costs, units, cores, reading, hop):
    """The best rate over the number of shards, and what limits it.

    Route and score have one core each. Route sends every shard a copy of each block, and a hop's
    cost falls half on either side. Reading and packing spread over partitions.
    """
    pack, route, learn, score = (costs[name][0] for name in STEPS)
    packed, routed, voted = (costs[name][1] * hop for name in STEPS[1:])
    options = []
    for shards in range(1, min(units, cores) + 1):
        everything = reading + pack + route + learn + score + packed + shards * routed + voted
        limits = {
            "cores": everything / cores,
            "route": route + (packed + shards * routed) / 2,
            "a shard": learn * -(-units // shards) / units + (routed + voted / shards) / 2,
            "score": score + voted / 2,
        }
        options.append(max((each, name) for name, each in limits.items()))
    each, name = min(options)
    return f"{1 / each:,.0f} ({name})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the tables in docs/flink.md")
    given = parser.parse_args()

    frame = samples(4_000_000)
    costs = {name: step_costs(frame[:count], keys) for name, keys, _, count in JOBS}
    with new_stack() as stack:
        whole, hop = ours(stack, fill(stack, frame)), hop_cost(stack)
    # That job ran in one worker, so its blocks made no hops.
    explained = sum(each for each, _ in costs["One tree"].values())
    reading = whole.processor_seconds / whole.records - explained

    rows = [
        [job, step, f"{1e9 * each:,.0f}", f"{size:.0f}", f"{1e9 * each / size:.2f}"]
        for job, steps in costs.items()
        for step, (each, size) in steps.items()
    ]
    rows.append(["Any", "a hop between workers", "", "", f"{1e9 * hop:.2f}"])
    rows.append(["Any", "the rest: reading, Arrow, state", f"{1e9 * reading:,.0f}", "", ""])
    measured = table(
        ["Job", "Step", "ns per sample", "Bytes in per sample", "ns per byte"], rows, 2
    )
    rows = [
        [name, *(estimate(costs[name], units, cores, reading, hop) for cores in CORES)]
        for name, _, units, _ in JOBS
    ]
    estimated = table(["Estimated samples/s (limit)", *(f"{n} cores" for n in CORES)], rows)
    print(text := f"{measured}\n\n{estimated}")
    if given.write:
        write_section("flink.md", "operators", text)


if __name__ == "__main__":
    main()
