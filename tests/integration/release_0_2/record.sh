#!/bin/sh
# Makes pages/ and samples/. Its argument is a checkout of ircache 0.2.0.
# Run it with a Python that has that release and IREE 3.14, and no later ircache.
set -eu
release=$(realpath "$1")
cd "$(dirname "$0")"
python -m ircache --version | grep "ircache 0.2.0"
for page in $(grep -l '^```python' "$release/README.md" "$release"/docs/*.md); do
  sed -n '/^```python/,/^```$/p' "$page" > "pages/$(basename "$page")"
done

IRCACHE_DIR=$(mktemp -d)
export IRCACHE_DIR
python -m ircache run --json samples/report.json programs/persistent.py > samples/persistent.txt
python -m ircache cache list --json | sed "s|$IRCACHE_DIR|store|" > samples/list.json
