"""Checks of arguments, so that users see their own words and not the native module's."""

from numbers import Integral

from oarlock.errors import InputError


def whole(name: str, value: object, least: int = 1, most: int = 2**53) -> int:
    """`value` as an int, if it is a whole number within the bounds."""
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


def text(name: str, value: object) -> str:
    """`value` if it is text, and "" for None."""
    if value is None or isinstance(value, str):
        return value or ""
    raise InputError(f"{name} must be a name in quotes, not {value!r}")
