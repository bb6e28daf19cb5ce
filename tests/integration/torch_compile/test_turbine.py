"""iree-turbine under `ircache run --iree`."""

import json

from support import python

PROGRAM = """
import hashlib, sys, torch
from iree.turbine import aot
torch.manual_seed(int(sys.argv[1]))
binary = aot.export(torch.nn.Linear(4, 4), torch.ones(2, 4)).compile(None).map_memory()
print(hashlib.sha256(binary).hexdigest())
"""


def test_an_unedited_program_hits_until_a_weight_changes(tmp_path):
    (tmp_path / "model.py").write_text(PROGRAM)
    stock = [python("model.py", seed, cwd=tmp_path).stdout for seed in (0, 1)]
    assert stock[0] != stock[1]
    for seed, hits in [(0, 0), (0, 1), (1, 0)]:
        command = ["-m", "ircache", "run", "--iree", "--json", "out.json", "model.py", seed]
        assert python(*command, cwd=tmp_path).stdout == stock[seed]
        total = json.loads((tmp_path / "out.json").read_text())["total"]
        assert (total["hits"], total["misses"]) == (hits, 1 - hits)
