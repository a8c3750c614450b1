"""The training loop, its loader and its checkpoints."""
