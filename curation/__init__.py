"""Clean face-recognition training sets."""
