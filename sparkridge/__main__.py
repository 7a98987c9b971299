"""The entry for `python -m sparkridge` and for `spark-submit sparkridge/__main__.py`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if not __package__:  # Run as a script, which puts the package's inside on the path instead of its parent.
        sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from sparkridge.cli import main

    main()
