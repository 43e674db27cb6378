"""Errors that reach the user as one message, with no traceback."""


class InputError(Exception):
    """Bad usage, config or input: exit status 2. The message names the place and the cure."""


class RunError(Exception):
    """A fault while running, such as a full disk or a refused push: exit status 1."""
