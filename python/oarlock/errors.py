"""The exceptions that Oarlock raises."""


class Error(RuntimeError):
    """A failure that is not the input's fault, such as a full disk."""


class InputError(Error, ValueError):
    """A value, file or setting is wrong. The message says which, and why."""


class NotFiniteError(Error, FloatingPointError):
    """A step's loss or gradient is not finite. The step changed nothing."""
