"""What the interpreter and the environment variables say."""

import os
import sys

IS_FREE_THREADED = "t" in getattr(sys, "abiflags", "")


def env_flag(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() not in ("", "0", "false", "no", "off")
