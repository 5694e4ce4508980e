"""What the benchmark's parts share. They drive the product by its command line."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil

from compiler_opt import files

COMPILES = 2000
SEEDS = (0, 1, 2)
_WARM_UP = (
    "from compiler_opt.toolchain import llvm, plugin_build; "
    "plugin_build.training_plugin(llvm.find_llvm())"
)


@dataclass(frozen=True)
class Watched:
    result: Any
    seconds: float
    peak_bytes: int  # of the whole process tree; shared pages are split among their users
    own_cpu_seconds: float  # of the coordinator, in all its threads
    children_cpu_seconds: float  # of the compilers, linkers and all else that it waited for

    @property
    def serial_share(self) -> float:
        return self.own_cpu_seconds / (self.own_cpu_seconds + self.children_cpu_seconds)

    @property
    def cores_busy(self) -> float:
        """How many cores were at work, on average. It means something only on an idle machine."""
        return (self.own_cpu_seconds + self.children_cpu_seconds) / self.seconds

    @property
    def cores_fed(self) -> float:
        """How many cores the children could fill while the coordinator fills one."""
        return self.children_cpu_seconds / self.own_cpu_seconds


class Bench:
    def __init__(self, out: Path, options: argparse.Namespace | None = None) -> None:
        self.out, self.options = out, options
        out.mkdir(parents=True, exist_ok=True)

    def command(self, *arguments: object) -> Any:
        return json.loads(subprocess.check_output(_command_line(arguments)))

    def warm_up(self) -> None:
        """Builds the training plugin, which a machine does only once, so that it is not timed."""
        subprocess.run([sys.executable, "-c", _WARM_UP], check=True)

    def watch(self, *arguments: object) -> Watched:
        """Runs a command, sampling its memory twice a second."""
        started, peak, line = time.monotonic(), 0, _command_line(arguments)
        with (
            ThreadPoolExecutor(1) as reader,
            subprocess.Popen(line, stdout=subprocess.PIPE) as child,
        ):
            output = reader.submit(child.stdout.read)
            while not wait([output], timeout=0.5).done:
                peak = max(peak, _tree_bytes(child.pid))
            # Until it is reaped, Linux tells its own time from its children's.
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            seconds, cpu = time.monotonic() - started, psutil.Process(child.pid).cpu_times()
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, child.args)
        own, children = cpu.user + cpu.system, cpu.children_user + cpu.children_system
        return Watched(json.loads(output.result()), seconds, peak, own, children)

    def watch_once(self, name: str, *arguments: object, afresh: Path | None = None) -> Watched:
        """`watch`, remembered. `afresh` is deleted first, since a resumed run's time is false."""

        def watch() -> Any:
            if afresh:
                shutil.rmtree(afresh, ignore_errors=True)
            self.warm_up()
            return asdict(self.watch(*arguments))

        return Watched(**self.remember(name, watch))

    def remember(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.out / "results" / f"{name}.json"
        if not path.exists():
            files.write_json(path, compute())
        return files.read_json(path)

    def corpus(self, name: str, *fetch_arguments: str) -> Path:
        path = self.out / "corpora" / name
        if not path.exists():
            self.command("fetch", *(fetch_arguments or [name]), "--out", path)
        return path

    def run_folder(self, name: str) -> Path:
        return self.out / "runs" / name

    def train(self, name: str, corpus: Path, *flags: object, command: str = "train") -> Any:
        out = self.run_folder(name)
        return self.remember(name, lambda: self.command(command, corpus, "--out", out, *flags))

    def learn(self, split: str, features: str, seed: int, algorithm: str = "counterfactual") -> Any:
        """One of the headline runs."""
        flags = ["--algorithm", algorithm, "--features", features, "--seed", seed]
        name = run_name(split, features, seed, algorithm)
        return self.train(name, self.corpus(split), *flags, "--compiles", COMPILES)

    def plugin(self, split: str) -> Path:
        """The plugin of the first headline run on a split."""
        self.learn(split, "extended", 0)
        name = run_name(split, "extended", 0)
        path = self.out / "plugins" / f"{name}.so"
        self.command("plugin", self.run_folder(name), "--out", path)
        return path

    def evaluate(
        self, name: str, corpus: Path, policies: Sequence[object], *flags: str
    ) -> list[Any]:
        chosen = [part for policy in policies for part in ("--policy", policy)]
        result = self.remember(name, lambda: self.command("evaluate", corpus, *chosen, *flags))
        return list(result["evaluations"].values())


def run_name(split: str, features: str, seed: int, algorithm: str = "counterfactual") -> str:
    return f"{split}-{algorithm}-{features}-{seed}"


def file_name(*words: object) -> str:
    """The name of a result or a run, from words that may be any flags."""
    return "-".join(quote(str(word), safe="=") for word in words)


def linked(evaluation: Any) -> float:
    return float(evaluation["total"]["linked_percent"])


def by_project(evaluation: Any) -> str:
    return ", ".join(f"{p['name']} {p['linked_percent']:.2f}" for p in evaluation["projects"])


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def _command_line(arguments: Iterable[object]) -> list[str]:
    return [sys.executable, "-m", "compiler_opt", *map(str, arguments), "--json"]


def _tree_bytes(pid: int) -> int:
    total = 0
    try:
        root = psutil.Process(pid)
        tree = [root, *root.children(recursive=True)]
    except psutil.Error:
        return 0
    for process in tree:
        try:
            # Between vfork and exec a child shows its parent's memory as its own.
            if process is root or process.cmdline() != root.cmdline():
                total += process.memory_full_info().pss
        except psutil.Error:
            continue
    return total
