"""What the benchmark needs to know of this machine."""

import re
from contextlib import suppress
from pathlib import Path


def processor_field(name: str) -> str:
    found = re.search(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else "unknown"


def has_flag(flag: str) -> bool:
    return flag in processor_field("flags").split()


def processor() -> str:
    """With its family and model, since a virtual machine's name for it says little."""
    name, family, model = map(processor_field, ("model name", "cpu family", "model"))
    flags = filter(has_flag, ("avx2", "avx512f", "avx512_bf16", "amx_bf16"))
    return f"{name} ({', '.join([f'family {family}', f'model {model}', *flags])})"


def available_bytes() -> int:
    found = re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    bounds = [int(found[1]) * 1024] if found else []
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            bounds.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(bounds, default=0)
