"""Numerical cores of the networks."""
