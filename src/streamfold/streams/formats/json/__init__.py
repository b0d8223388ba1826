"""JSON Lines files and JSON records."""
