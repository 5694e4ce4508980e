"""A Dask scheduler that dies under a command."""

import json
import subprocess
import sys

from dask_cluster import Cluster, wait_for


def test_it_ends_in_one_error_and_no_traceback(tmp_path, corpus):
    with Cluster(tmp_path) as cluster:
        worker = cluster.add_worker("only")
        (worker.home / "stall").touch()
        flags = [
            "--policy=pretrained",
            "--clang=clang-22",
            "--scheduler",
            cluster.address,
            "--json",
        ]
        command = [sys.executable, "-m", "compiler_opt", "evaluate", corpus, *flags]
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: worker.stalled or child.poll() is not None)
        cluster.scheduler.kill()
        out, errors = child.communicate(timeout=120)
    assert child.returncode == 1 and "Traceback" not in errors
    assert "lost the connection to the Dask scheduler" in json.loads(out)["error"]["message"]
