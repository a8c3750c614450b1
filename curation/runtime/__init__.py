"""Where work runs: Ray, and estimates of what a job will take."""
