"""The error that users are meant to read."""


class CurationError(Exception):
    """Bad input or an impossible request. The message names the file and the cause; the CLI prints it as it is."""
