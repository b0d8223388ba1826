"""Kafka topics: their addresses, and reading and writing them in bulk."""
