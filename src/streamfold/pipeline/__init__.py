"""The four steps (pack, route, learn, score) and the local engine."""
