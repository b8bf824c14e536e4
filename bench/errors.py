"""The failure that the command reports without a traceback."""


class BenchError(Exception):
    """The benchmark cannot run, or its figures would not be valid."""
