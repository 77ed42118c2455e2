"""Run the command line as `python -m fastlrmr`."""

import sys

from ._cli import main

if __name__ == "__main__":
    sys.exit(main())
