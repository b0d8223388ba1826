"""The state of the job in Flink, and in its savepoints."""
