"""Starts the installed command-line tools, without the cost of importing NumPy."""

import os
import signal
import sys


def main() -> None:
    tool = os.path.join(os.path.dirname(__file__), "kiln", os.path.basename(sys.argv[0]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which a program inherits.
    os.execv(tool, [tool, *sys.argv[1:]])
