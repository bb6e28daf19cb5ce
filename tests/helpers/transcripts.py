"""Runs the commands in a page's `console` blocks, on the tutorial's program.

`python transcripts.py README.md` runs them in one shell, in the working folder. Each must succeed,
and print what the page shows. There `...` stands for any text, and no text at all for any output.
"""

import doctest
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
END = "<end of the output>"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def check(page, folder):
    [program] = blocks("docs/tutorial.md", "python")
    Path(folder, "app.py").write_text(program)
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.MULTILINE)
    script = "exec 2>&1\n" + "".join(f"{command}\necho '{END}'\n" for command, _ in steps)
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert steps and done.returncode == 0, done.stdout
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for (command, shown), printed in zip(steps, done.stdout.split(END)[:-1], strict=True):
        is_as_shown = doctest.OutputChecker().check_output(shown or "...", printed, flags)
        assert is_as_shown, f"$ {command}\n{printed}"


if __name__ == "__main__":
    check(sys.argv[1], ".")
