"""Vowpal Wabbit's command line. Its package has the native driver, but no `vw` program."""

import os
import sys

# Not through the vowpalwabbit module, whose imports would count against its time.
import pylibvw

if __name__ == "__main__":
    workspace = pylibvw.vw(["--no_stdin", *sys.argv[1:]])
    workspace.run_parser()
    workspace.finish()
    os._exit(0)  # Nor should the interpreter's cleaning up.
