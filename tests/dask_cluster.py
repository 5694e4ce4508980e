"""A real `dask scheduler` and `dask worker` processes, on loopback."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

import compiler_opt

# Loaded into each of them: they have no TensorFlow, and no network but loopback.
SITE = """
import sys

sys.modules["tensorflow"] = sys.modules["tf_keras"] = sys.modules["tf_agents"] = None


def loopback_only(event, arguments):
    if event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            with open({violations!r}, "a") as log:
                print(event, arguments[1], file=log)
            raise PermissionError("not loopback")


sys.addaudithook(loopback_only)
"""

# A worker's clang: it logs each compile, and stalls or crashes when a file tells it to.
CLANG = """#!/bin/sh
cd {home}
if [ "$1" = -cc1 ]; then
  echo "$@" >> compiles
  if [ -e stall ]; then echo $$ >> stalled; exec sleep 100; fi
  if [ -e terminate ]; then rm terminate; kill -TERM $$; fi
fi
cd - > /dev/null
exec {clang} "$@"
"""


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Worker:
    def __init__(self, home, process):
        self.home, self.process = home, process

    @property
    def compiles(self):
        log = self.home / "compiles"
        return log.read_text().splitlines() if log.exists() else []

    @property
    def stalled(self):
        log = self.home / "stalled"
        return [int(pid) for pid in log.read_text().split()] if log.exists() else []

    @property
    def cache(self):
        """Each file's inode, which a second upload would change."""
        return {p: p.stat().st_ino for p in (self.home / "compiler-opt/cluster").glob("[!.]*")}

    def kill(self):
        self.process.kill()
        self.process.wait()
        for pid in filter(is_running, self.stalled):
            os.kill(pid, signal.SIGKILL)
        (self.home / "stalled").unlink(missing_ok=True)


class Cluster(contextlib.AbstractContextManager):
    def __init__(self, folder, protocol="tcp", env=None):
        self.folder, self.protocol, self.workers = folder, protocol, []
        self.violations = folder / "violations"
        (folder / "sitecustomize.py").write_text(SITE.format(violations=str(self.violations)))
        path = f"{folder}:{Path(compiler_opt.__file__).parents[1]}"
        self.env = {**os.environ, **(env or {}), "PYTHONPATH": path}
        self.env["DASK_TEMPORARY_DIRECTORY"] = str(folder)
        card = folder / "scheduler.json"
        self.scheduler = self._start(folder, "scheduler", "--port=0", f"--scheduler-file={card}")
        try:
            wait_for(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(card.read_text())["address"]

    def add_worker(self, name, clang="clang-22", wait=True):
        home = self.folder / name
        home.mkdir()
        (home / "clang").write_text(CLANG.format(home=shlex.quote(str(home)), clang=clang))
        (home / "clang").chmod(0o755)
        flags = (self.address, f"--name={name}", "--nthreads=1", "--no-nanny")
        env = {"XDG_CACHE_HOME": str(home), "COMPILER_OPT_CLANG": str(home / "clang")}
        self.workers.append(Worker(home, self._start(home, "worker", *flags, **env)))
        if wait:
            wait_for(lambda: "Registered to" in (home / "log").read_text())
        return self.workers[-1]

    def _start(self, home, *arguments, **env):
        loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [Path(sys.executable).with_name("dask"), *arguments, *loopback]
        with (home / "log").open("w") as log:
            return subprocess.Popen(
                [*command, f"--protocol={self.protocol}"],
                env=self.env | env,
                cwd=home,
                stdout=log,
                stderr=log,
            )

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
        self.scheduler.kill()
        self.scheduler.wait()
        assert not self.violations.exists(), self.violations.read_text()
