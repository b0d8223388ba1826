"""Benchmarks of the Flink job. Each starts a broker and a standalone cluster of its own."""
