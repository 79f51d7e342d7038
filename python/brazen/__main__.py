"""The `brazen` command, which is a C program that lies beside the library."""

import os
import signal
import sys

from . import _native


def main() -> None:
    program = os.path.join(os.path.dirname(_native.library_path()), "brazen")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a child would too
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["brazen", *sys.argv[1:]])


if __name__ == "__main__":
    main()
