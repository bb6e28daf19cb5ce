"""`python -m ircache`, which is the same as the `ircache` command."""

import os
import sys

if __name__ == "__main__":
    # A file in the current folder, such as json.py, must not stand in for a module that we need.
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(sys.executable)

    from ._cli import main

    sys.exit(main())
