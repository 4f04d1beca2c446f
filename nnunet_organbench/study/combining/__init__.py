"""Rows made from trained models: ensembles, component filtering, and their export."""
