"""The failures that a user can act on, and how commands show them."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class SparkRidgeError(ValueError):
    """Bad input, a bad setting or a broken environment. The message names the cause."""


class Diverged(SparkRidgeError):
    """A fixed step was too large for the data."""


class ConvergenceWarning(UserWarning):
    """An exact solver stopped short of its tolerance."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise SparkRidgeError(message)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one line and a non-zero status instead of a traceback."""
    # Unwinding on these signals lets block files and half-written outputs be removed. nohup's choice stands.
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    endings = [ending for ending in endings if signal.getsignal(ending) == signal.SIG_DFL]
    for ending in endings:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (SparkRidgeError, OSError, MemoryError) as error:
        sys.exit(f"error: {str(error) or 'out of memory'}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)
