"""The kinds of reason for sparing that are worth a line even outside a dry run."""


class Doubt(str):
    """Something could not be established. It is logged as a warning."""


class Hint(str):
    """It names the flag that would take the process. The command prints it."""
