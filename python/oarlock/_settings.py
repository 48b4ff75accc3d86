"""Job keys that are given in Python, as the command's `--set` takes them."""

import json
import os
from collections.abc import Mapping
from typing import Any


def overrides(settings: Mapping[str, object]) -> list[str]:
    """Each as table.key=VALUE. JSON's values are also TOML's."""
    return [
        f"{key}={json.dumps(value, ensure_ascii=False, default=_plain)}"
        for key, value in settings.items()
    ]


def _plain(value: Any) -> object:
    """For paths, and NumPy's numbers and arrays."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)
