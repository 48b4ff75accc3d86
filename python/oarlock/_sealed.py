"""Objects on which a misspelt or borrowed attribute is an error, and not a silent no-op."""

from typing import TYPE_CHECKING, ClassVar

from oarlock.errors import InputError


class UnknownAttributeError(InputError, AttributeError):
    """Setting the attribute would have no effect."""


class Sealed:
    """Takes private attributes, and once each those in `_fields`. Users' subclasses take any."""

    _fields: ClassVar[tuple[str, ...]] = ()
    _advice: ClassVar[str] = ""

    if not TYPE_CHECKING:  # Or a type checker would allow every name.

        def __setattr__(self, name: str, value: object) -> None:
            ours = type(self).__module__.startswith("oarlock.")
            if (
                ours
                and not name.startswith("_")
                and (name not in self._fields or name in vars(self))
            ):
                raise UnknownAttributeError(
                    f"setting {name!r} on this {type(self).__name__} would have no effect"
                    + (self._advice and f"; {self._advice}")
                )
            super().__setattr__(name, value)
