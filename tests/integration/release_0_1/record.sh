#!/bin/sh
# Makes samples/. Run it with a Python that has ircache 0.1.0 and IREE 3.14, and no later ircache.
set -eu
cd "$(dirname "$0")"
python -m ircache --version | grep "ircache 0.1.0"
python -m ircache run --json samples/report.json programs/decorators.py > samples/decorators.txt
python programs/names.py > samples/names.mlir
