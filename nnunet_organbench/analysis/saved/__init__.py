"""Saved per-case scores, ours and other tools', read into one table."""
