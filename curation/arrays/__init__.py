"""Grouping, connected components and search, on any device."""

IN_MEMORY_BYTES = 1 << 30  # a larger matrix of embeddings is kept in a temporary file
