"""Questions put to a finished run: why, what changed, who was dropped, who is in a benchmark."""
