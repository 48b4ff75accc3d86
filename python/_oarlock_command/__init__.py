"""The `oarlock` command. It stands outside the package, so that it starts without NumPy."""

import os
import signal
import sys


def main() -> None:
    """Turns this process into the native command."""
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.environ.setdefault("OARLOCK_PYTHON", sys.executable)  # Its pyarrow reads Parquet.
    os.execv(os.path.join(site, "oarlock", "bin", "oarlock"), ["oarlock", *sys.argv[1:]])
