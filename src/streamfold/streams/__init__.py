"""Files, frames, topics and generators, read as blocks."""
