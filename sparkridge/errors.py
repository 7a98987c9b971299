"""The failures that a user can act on, and how commands show them."""

import io
import re
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Noncharacters, which no text holds, around an option's two spellings.
_OPTION = re.compile("\ufdd0(.*?)\ufdd1(.*?)\ufdd2", re.DOTALL)


def option(name: str, value: Any = None) -> str:
    """An option, for use in an error's message. Python shows it as a keyword, and the command line as a flag."""
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    words = [] if value is None or isinstance(value, bool) else value if isinstance(value, list) else [value]
    keyword = name if value is None else f"{name}={value!r}"
    return f"\ufdd0{shlex.join([flag, *map(str, words)])}\ufdd1{keyword}\ufdd2"


class SparkRidgeError(ValueError):
    """Bad input, a bad setting or a broken environment. The message names the cause."""

    def __init__(self, template: str) -> None:
        super().__init__(_OPTION.sub(r"\2", template))
        self.template = template

    def with_flags(self) -> str:
        return _OPTION.sub(r"\1", self.template)

    def without_advice(self) -> str:
        """For callers that have no options: the sentences before the first that names one."""
        return (
            self.template[: found.start()].rpartition(". ")[0]
            if (found := _OPTION.search(self.template))
            else str(self)
        )


class Diverged(SparkRidgeError):
    """A fixed step was too large for the data."""


class ConvergenceWarning(UserWarning):
    """An exact solver stopped short of its tolerance."""


class UnseenLevelWarning(UserWarning):
    """Data holds levels that a model was not trained on."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise SparkRidgeError(message)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one line and a non-zero status instead of a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of some column's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding on these signals lets block files and half-written outputs be removed. nohup's choice stands.
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    endings = [ending for ending in endings if signal.getsignal(ending) == signal.SIG_DFL]
    for ending in endings:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except SparkRidgeError as error:
        sys.exit(f"error: {error.with_flags()}")
    except (OSError, MemoryError) as error:
        sys.exit(f"error: {str(error) or 'out of memory'}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)
