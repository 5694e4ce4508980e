"""The recipes of docs/training.md#on-a-cluster, as printed there."""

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
MANUAL = (ROOT / "docs/training.md").read_text().partition("\n## On a cluster\n")[2]
# Imports a worker's code where only the packages named as arguments are installed.
WITH_ONLY = """
import importlib.metadata, sys
for module, packages in importlib.metadata.packages_distributions().items():
    if module != "compiler_opt" and set(sys.argv[1:]).isdisjoint(packages):
        sys.modules.setdefault(module, None)
import compiler_opt.policy.policy, compiler_opt.rollout.cluster.worker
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
    packages = re.findall(r"[\w-]+", line)
    subprocess.run([sys.executable, "-c", WITH_ONLY, *packages], check=True)
