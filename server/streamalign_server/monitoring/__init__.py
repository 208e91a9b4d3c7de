"""Drift and Prometheus metrics."""
