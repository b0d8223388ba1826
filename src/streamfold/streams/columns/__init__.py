"""Typing the columns of a table, and converting them to a block."""
