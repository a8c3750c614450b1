"""Scores for face models and for label maps."""
