"""A broker and Flink on this machine."""
