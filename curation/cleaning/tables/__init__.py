"""The label map, the events, the open questions and the summary."""
