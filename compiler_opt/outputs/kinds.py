"""Each kind of file and folder that a command writes, and how to tell that it did.

Everything carries one mark, such as "compiler-opt 0.2.0 wrote this plugin". A file holds it, and a
folder holds it in a manifest. Only formats without room for a remark are known by their header.

A manifest, such as `.compiler-opt-policy`, is JSON with `format_version` (1), the mark as
`generator`, and `files`. That maps each path to its SHA-256, to "folder", or to "" for bitcode and
hidden files, whose changes count as damage. An edit to a single file that keeps its mark is not
detected. A run's folder is known by its `.run-lock` or `inputs.json`.
"""

from __future__ import annotations

import mmap
import re
from dataclasses import dataclass
from pathlib import Path

from compiler_opt import __version__
from compiler_opt.outputs import unmarked

_MARK_WITHIN = 1 << 12  # bytes from the start, in all but ELF files


@dataclass(frozen=True)
class Kind:
    name: str  # for the mark and for messages

    @property
    def mark(self) -> str:
        return f"compiler-opt {__version__} wrote this {self.name}"

    @property
    def as_json(self) -> dict[str, str]:
        """The mark, as a key of a JSON object."""
        return {"generator": self.mark}


@dataclass(frozen=True)
class File(Kind):
    header: bytes = b""  # a regular expression, for a format that cannot hold the mark

    def describes(self, path: Path) -> bool:
        """Whether this or another release wrote `path`, as a file of this kind."""
        if not path.is_file() or not path.stat().st_size:
            return False
        mark = re.compile(rb"compiler-opt [\w.+]+ wrote this %b\b" % self.name.encode())
        header = self.header or unmarked.FILES.get(self.name)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            end = len(content) if content[:4] == b"\x7fELF" else _MARK_WITHIN
            return bool(
                mark.search(content, 0, end) or (header and re.match(header, content, re.S))
            )


@dataclass(frozen=True)
class Folder(Kind):
    """A folder that holds a manifest: the list of the files that we wrote in it."""

    reserved: tuple[str, ...]  # patterns of the names that writing it may need

    @property
    def manifest(self) -> str:
        return f".compiler-opt-{self.name}"


CORPUS = Folder(
    "corpus", ("corpus_description.json", "projects.json", "*.bc", "*.cmd", "clang-for-gcc*")
)
EXPORT = Folder("export", unmarked.EXPORT_FILES)
POLICY = Folder("policy", unmarked.POLICY_FILES)
VOCABULARY = Folder("vocabulary", ("vocabulary.json", "*.buckets"))
WITH_CLANG = Folder("with-clang", ("clang-for-gcc*",))

CMAKE_MODULE = File("CMake module")
DRAWING = File("drawing")
LAUNCHER = File("launcher")
PLUGIN = File("plugin")
RECORDING = File("recording of a build")
REPORT = File("report")
RUN_RECORD = File("record of a run")
SUMMARY = File("summary")
TRACE = File("trace")
SAVINGS_TABLE = File("table of savings", rb'"policy","project",[^\n]*"heuristic_linked"')
SIZES_TABLE = File("table of sizes", rb'"module","heuristic_object","policy_object"')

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
    "with-clang": WITH_CLANG,
    "policy-cc": LAUNCHER,
    "policy-cc.cmake": CMAKE_MODULE,
    "report.html": REPORT,
}
