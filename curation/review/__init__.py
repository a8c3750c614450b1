"""A finished run, for a person: the report, explanations and comparisons."""
