"""Thresholds, and overrides as constraints."""
