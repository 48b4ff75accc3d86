"""Refuses an include that points the wrong way. docs/development.md explains the order."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# These never include each other, so each role's state machine stands alone.
ROLES = ("pserver/", "worker/", "launch/coordinator/")


def parts_in_order(root: Path) -> list[str]:
    """The product's folders, in the order in which CMake adds them."""

    def below(folder: Path) -> list[str]:
        text = (folder / "CMakeLists.txt").read_text()
        if re.search(r"^oarlock_part\(", text, re.MULTILINE):
            return [f"{folder.relative_to(root)}/"]
        added = re.findall(r"^add_subdirectory\((\w+)\)", text, re.MULTILINE)
        return [part for name in added for part in below(folder / name)]

    return below(root)


def faults(root: Path) -> Iterator[str]:
    parts = parts_in_order(root)

    def place(name: str, folders: list[str] | tuple[str, ...]) -> int | None:
        return next((i for i, folder in enumerate(folders) if name.startswith(folder)), None)

    tops = sorted({part.partition("/")[0] for part in parts})
    for path in sorted(p for top in tops for p in (root / top).rglob("*")):
        if path.suffix not in (".cc", ".cu", ".h"):
            continue
        name = str(path.relative_to(root))
        own = place(name, parts)
        if own is None:
            yield f"{name} lies in no part"
            continue
        for header in re.findall(r'^#include "(.+/.+)"', path.read_text(), re.MULTILINE):
            theirs = place(header, parts)
            roles = {place(name, ROLES), place(header, ROLES)} - {None}
            if theirs is None or theirs > own:
                yield f"{name} includes {header}, which does not come before it"
            elif len(roles) > 1:
                yield f"{name} includes {header}, which belongs to another role"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT)) or None)
