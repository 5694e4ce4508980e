"""How to know the outputs of releases before 0.2, which wrote no mark and at first no manifest.

This is part of opening what users stored. It also serves a folder copied without its hidden files.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

_VERSIONED = rb'\{\s*"format_version": \d+'
# By the name of a kind: a regular expression that matches from the file's first byte.
FILES = {
    "CMake module": rb"# Written by `compiler-opt (plugin|launcher)`",
    "drawing": rb"<svg xmlns=.{,8192}?\n  \.lost rect \{",
    "launcher": rb"\x7fELF.*?Written by `compiler-opt launcher`",
    "plugin": rb"\x7fELF.*?by the compiler-opt policy",
    "record of a run": _VERSIONED + rb',\s*"(command|algorithm)": ',
    "recording of a build": rb'\{\s*"version": \d+,\s*"folder": .*?"commands": ',
    "report": rb'\s*<!DOCTYPE html>.{,65536}?class="eyebrow">compiler-opt\b',
    "trace": rb'.{5}\0\0\0.{4}\n.{,4096}?\n\x08features\x12.{,16}?\[\["',
}
POLICY_FILES = ("policy.json", "arrays.npz")
EXPORT_FILES = (
    *("export.json", "cmake_flags.txt", "output_spec.json", "model.tflite"),
    *("saved_model.pb", "fingerprint.pb", "assets"),
    *("variables", "variables/variables.index", "variables/variables.data-00000-of-00001"),
    *("aot", "aot/InlinerSizeModel.h", "aot/InlinerSizeModel.o"),
    *("source_policy", *(f"source_policy/{name}" for name in POLICY_FILES)),
)


def files_in(folder: Path, kind: str) -> Iterator[str]:
    """Our files in a folder of this kind that has no manifest. Raises if it cannot be read."""

    def starts(name: str, pattern: bytes) -> bool:
        return bool(re.match(pattern, (folder / name).read_bytes(), re.DOTALL))

    if kind == "policy":
        if starts("policy.json", _VERSIONED + rb',\s*"features": .*?"follows_heuristic": '):
            yield from POLICY_FILES
    elif kind == "export":
        if starts("export.json", _VERSIONED + rb',\s*"aot_triple": '):
            yield from EXPORT_FILES
    elif kind == "vocabulary":
        if starts("vocabulary.json", _VERSIONED + rb'(\s*\}\s*\Z|,\s*"generator": "compiler-opt )'):
            yield "vocabulary.json"
            yield from (p.name for p in folder.glob("*.buckets") if starts(p.name, rb"[-\d.\n]+\Z"))
    elif kind == "corpus" and (folder / ".stamps").is_dir():
        description = json.loads((folder / "corpus_description.json").read_bytes())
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
