"""The commands in docs/shipping.md run, and only those that warm a store compile."""

import os
import re
import subprocess
import sys

from servers import Minio
from support import ROOT

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/shipping.md").read_text(), re.DOTALL)
# The tests have no Docker, and `test_folders.py` covers other users.
AS_SHELL = {"ENV": "export", "RUN": "", "CMD": "", "USER": "#"}


def test_only_the_commands_that_warm_a_store_compile(tmp_path):
    (_, program), *scripts = BLOCKS
    (tmp_path / "app.py").write_text(program)
    variables = {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "TMPDIR": str(tmp_path),
        "IRCACHE_ON_MISS": "explain",
    }
    misses = []
    with Minio() as minio:
        for language, script in scripts:
            if language == "dockerfile":
                script = re.sub(r"(?m)^[A-Z]+", lambda word: AS_SHELL[word[0]], script)
            done = subprocess.run(
                ["sh", "-ec", script.replace("/opt/", f"{tmp_path}/opt/")],
                cwd=tmp_path,
                env=os.environ | minio.environment | variables,
                capture_output=True,
                text=True,
                timeout=300,
            )
            assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
            assert done.stdout.splitlines().count("True") == script.count("app.py")
            misses.append(done.stderr.count(" missed: "))
    assert misses == [1, 0, 0, 1]
