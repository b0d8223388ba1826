"""The typed job file, blocks and messages."""
