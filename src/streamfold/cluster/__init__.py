"""Jars, the local broker and Flink cluster, and job submission."""
