"""Prediction with trained models, and what it costs."""
