"""Aggregation, tests and intervals on per-case scores."""
