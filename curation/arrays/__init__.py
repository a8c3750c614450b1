"""Grouping, connected components and search, on any device."""
