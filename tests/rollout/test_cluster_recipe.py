"""The recipes of docs/cluster.md, as printed there."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from dask_cluster import SITE

from compiler_opt.report.result import load_result

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/cluster.md").read_text()
IMPORTED = """
import sys
before = set(sys.modules)
import compiler_opt.policy.policy, compiler_opt.rollout.cluster.worker
new = (name for name in set(sys.modules) - before if getattr(sys.modules[name], "__file__", None))
print(*{name.partition(".")[0] for name in new} - sys.stdlib_module_names)
"""


def test_the_first_recipe_starts_a_cluster_and_works_on_it(corpus, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    recipe = re.search(r"```sh\n(.*?)```", MANUAL, re.S)[1].replace("8786", str(port))
    (tmp_path / "corpus").symlink_to(corpus)
    (tmp_path / "sitecustomize.py").write_text(SITE.format(violations=str(tmp_path / "violations")))
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{tmp_path}:{ROOT}",
        "DASK_TEMPORARY_DIRECTORY": str(tmp_path),
    }
    with (tmp_path / "log").open("w") as log:
        options = {"cwd": tmp_path, "env": env, "stderr": log, "start_new_session": True}
        shell = subprocess.Popen(["sh", "-ec", recipe], **options)
    try:
        assert shell.wait(timeout=240) == 0, (tmp_path / "log").read_text()
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
    assert load_result(tmp_path / "inlining").beats_heuristic
    assert not (tmp_path / "violations").exists()


def test_a_worker_is_told_to_install_all_that_it_imports():
    (line,) = re.findall(r"pip install --no-deps \. && pip install ([^`]*)`", MANUAL)
    imported = subprocess.check_output([sys.executable, "-c", IMPORTED], text=True).split()
    assert "numpy" in imported
    assert set(imported) - {"compiler_opt"} <= set(re.findall(r"\w+", line))
