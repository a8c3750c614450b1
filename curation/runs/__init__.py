"""A run's files, and reading them."""
