"""Each kind of file and folder that a command writes, and how to tell that it did."""

from __future__ import annotations

import json
import mmap
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class File:
    """A file that is known by its content."""

    name: str  # for messages
    signature: bytes  # a regular expression that matches from the first byte

    def describes(self, path: Path) -> bool:
        if not path.is_file() or not path.stat().st_size:
            return False
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return bool(re.match(self.signature, content, re.DOTALL))


@dataclass(frozen=True)
class Folder:
    """A folder that holds a manifest: the list of the files that we wrote in it."""

    name: str
    reserved: tuple[str, ...]  # patterns of the names that writing it may need
    # Our files in a folder of release 0.1, which wrote no manifest.
    unlisted: Callable[[Path], Iterable[str]] = lambda _: ()

    @property
    def manifest(self) -> str:
        return f".compiler-opt-{self.name}"


_VERSIONED = rb'\{\s*"format_version": \d+'
_BUCKETS = File("bucket list", rb"[-\d.\n]+\Z")
_POLICY_JSON = File("policy", _VERSIONED + rb',\s*"features": .*?"follows_heuristic": ')
_EXPORT_JSON = File("export", _VERSIONED + rb',\s*"aot_triple": ')
_VOCABULARY_JSON = File("vocabulary", _VERSIONED + rb"\s*\}\s*\Z")
_POLICY_FILES = ("policy.json", "arrays.npz")
_EXPORT_FILES = (
    *("export.json", "cmake_flags.txt", "output_spec.json", "model.tflite"),
    *("saved_model.pb", "fingerprint.pb", "assets"),
    *("variables", "variables/variables.index", "variables/variables.data-00000-of-00001"),
    *("aot", "aot/InlinerSizeModel.h", "aot/InlinerSizeModel.o"),
    *("source_policy", *(f"source_policy/{name}" for name in _POLICY_FILES)),
)


def _unlisted_policy(folder: Path) -> Iterable[str]:
    return _POLICY_FILES if _POLICY_JSON.describes(folder / "policy.json") else ()


def _unlisted_export(folder: Path) -> Iterable[str]:
    return _EXPORT_FILES if _EXPORT_JSON.describes(folder / "export.json") else ()


def _unlisted_vocabulary(folder: Path) -> Iterable[str]:
    if _VOCABULARY_JSON.describes(folder / "vocabulary.json"):
        yield "vocabulary.json"
        yield from (path.name for path in folder.glob("*.buckets") if _BUCKETS.describes(path))


def _unlisted_corpus(folder: Path) -> Iterable[str]:
    if (folder / ".stamps").is_dir():
        description: Any = json.loads((folder / "corpus_description.json").read_bytes())
        # Any other key was added by hand.
        if description.keys() <= {"version", "has_thinlto", "modules", "projects", "lto"}:
            yield "corpus_description.json"
        for module in description["modules"]:
            yield from (module + suffix for suffix in (".bc", ".cmd", ".thinlto.bc"))
        for hidden in (".stamps", ".profiles"):
            yield hidden
            for path in (folder / hidden).glob("*"):
                if re.fullmatch(r"[0-9a-f]{32}(\.json|\.ir)?", path.name):
                    yield f"{hidden}/{path.name}"


CORPUS = Folder(
    "corpus",
    ("corpus_description.json", "projects.json", "*.bc", "*.cmd", "clang-for-gcc*"),
    _unlisted_corpus,
)
EXPORT = Folder("export", _EXPORT_FILES, _unlisted_export)
POLICY = Folder("policy", _POLICY_FILES, _unlisted_policy)
VOCABULARY = Folder("vocabulary", ("vocabulary.json", "*.buckets"), _unlisted_vocabulary)

CMAKE_MODULE = File("CMake module", rb"# Written by `compiler-opt plugin`")
DRAWING = File("drawing", rb"<svg xmlns=.{,8192}?\n  \.lost rect \{")
LAUNCHER = File("launcher", rb"\x7fELF.*?Written by `compiler-opt launcher`")
LAUNCHER_MODULE = File("CMake module", rb"# Written by `compiler-opt launcher`")
PLUGIN = File("plugin", rb"\x7fELF.*?by the compiler-opt policy")
RECORDING = File("recording of a build", rb'\{\s*"version": \d+,\s*"folder": .*?"commands": ')
REPORT = File(
    "report",
    rb'\s*<!DOCTYPE html>.{,65536}?(class="eyebrow">|name="generator" content=")compiler-opt\b',
)
SAVINGS_TABLE = File("table of savings", rb'"policy","project",[^\n]*"heuristic_linked"')
SIZES_TABLE = File("table of sizes", rb'"module","heuristic_object","policy_object"')
TRACE = File("trace", rb'.{5}\0\0\0.{4}\n.{,4096}?\n\x08features\x12.{,16}?\[\["')

RUN_RECORD = File("record of a run", _VERSIONED + rb',\s*"(command|algorithm)": ')
_SNAPSHOT = File("snapshot", rb"PK\x03\x04.{26}header\.npy")
# By name, what `train` and `tune` write in a run folder, and what `run` does.
TRAINING_RUN: dict[str, File | Folder] = {
    "inputs.json": RUN_RECORD,
    "result.json": RUN_RECORD,
    "baseline.npz": _SNAPSHOT,
    "best.npz": _SNAPSHOT,
    "metrics.jsonl": File("list of metrics", rb'\{[^\n]*"compiles": '),
    "tensorboard/events.out.tfevents.0.run": File("TensorBoard log", rb".{,64}brain\.Event:2"),
    "policy": POLICY,
}
WHOLE_RUN: dict[str, File | Folder] = TRAINING_RUN | {
    "policy-llvm": POLICY,
    "export": EXPORT,
    "policy.so": PLUGIN,
    "policy.cmake": CMAKE_MODULE,
    "policy-cc": LAUNCHER,
    "policy-cc.cmake": LAUNCHER_MODULE,
    "report.html": REPORT,
}
