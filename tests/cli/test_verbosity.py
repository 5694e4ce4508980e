"""--verbosity shows the commands that are run."""

import re
import shlex
from pathlib import Path

CORPUS = Path(__file__).parents[1] / "fixtures" / "corpus-v1"


def test_each_compile_and_link_is_shown_only_when_asked(cli):
    command = ("evaluate", CORPUS, "--policy", "pretrained-llvm", "--json")
    verbose, quiet = cli(*command, "--verbosity", 1), cli(*command)
    shown = [shlex.split(line) for line in re.findall(r"process.py:\d+\] (.*)", verbose.err)]
    assert sum(str(CORPUS / "tiny/a.c.bc") in words and "-cc1" in words for words in shown) >= 2
    assert any(word.endswith("ld.lld") for words in shown for word in words)
    assert "-cc1" not in quiet.err and verbose.json == quiet.json
