"""The `fastlrmr` command."""

import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from .signals import exit_on_signal

_EXIT_NO_RESULT, _EXIT_INTERRUPTED = 2, 130


def _report_error(message: str) -> int:
    print("fastlrmr: error:", *message.split(), file=sys.stderr)
    return _EXIT_NO_RESULT


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = Namespace(is_reporting_rank=True)  # under MPI, only rank 0 prints
    try:
        with exit_on_signal(signal.SIGINT):
            from .arguments import make_parser  # loads NumPy and Numba, which Ctrl-C may interrupt

            make_parser().parse_args(argv, arguments)
            return arguments.run(arguments)
    except (ValueError, OSError, ImportError, MemoryError, RuntimeError) as error:
        return (
            _report_error(str(error) or type(error).__name__)
            if arguments.is_reporting_rank
            else _EXIT_NO_RESULT
        )
    except Exception as error:  # Python would exit with 1, which promises a result
        return _report_error(f"unexpected {type(error).__name__}: {error}")
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
