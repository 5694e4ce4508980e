"""The folder of a run: one process at a time, and one set of inputs for ever."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt import files
from compiler_opt.corpus import rebuild
from compiler_opt.corpus.extract import Extraction
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.corpus.store import STAMPS, link_or_copy
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.run import result
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy import storage
from compiler_opt.policy.policy import Policy
from compiler_opt.toolchain.llvm import find_llvm

FORMAT_VERSION = 1
_LOCK = ".run-lock"
_INPUTS = "inputs.json"
_CONTENTS = ("corpus", "validate", "from", "policy", "vocab")  # recorded as digests
_RESULTS = ("policy", "policy-llvm", "policy.so", "export", "best.npz", "result.json")

SHIPPED_START = "shipped"  # recorded as "from", since an upgrade changes the shipped weights
_SHIPPED_DIGESTS = ("0667d4842a9759c6", "f741b3fd38c9650a")  # which release 0.1 recorded instead


@contextlib.contextmanager
def claimed(
    folder: Path, inputs: Iterable[object] = (), force: bool = False, whole_run: bool = False
) -> Iterator[None]:
    """Holds the folder against other processes, unless a run there would cost the user a file.

    `force` holds for every stage in the block. `whole_run` adds what only `run` writes.
    """
    is_new = not folder.exists()
    is_run = (folder / _LOCK).exists() or kinds.RUN_RECORD.describes(folder / _INPUTS)
    with rule.forcing(force):
        products = kinds.WHOLE_RUN if whole_run else kinds.TRAINING_RUN
        rule.require_run_folder(folder, is_run, products, inputs)
    before = set() if is_new else set(os.listdir(folder))
    busy = f"another run is using {folder}"
    with files.exclusively(folder / _LOCK, busy), rule.forcing(force):
        for place in (folder, *folder.glob("state*")):
            files.remove_partials(place)
        if lost := _lost_state(folder):
            if not force:
                raise CompilerOptError(
                    f"the run in {folder} has lost its {lost}, so it cannot be resumed, and a new "
                    "run would replace its results",
                    f"give another --out, with --from {folder} to train on from its policy; "
                    "or add --force to start again here",
                )
            for stale in (*folder.glob("state/*.npz"), folder / "best.npz"):
                stale.unlink(missing_ok=True)
        try:
            yield
        finally:
            if set(os.listdir(folder)) - before == {_LOCK} and not is_run:  # it never got started
                (folder / _LOCK).unlink()
                if is_new:
                    folder.rmdir()


def _lost_state(folder: Path) -> str | None:
    """What is missing, if the folder holds work that it can no longer resume."""
    if _has_started(folder) and not (folder / _INPUTS).exists():
        return _INPUTS
    if any((folder / "state" / name).exists() for name in ("checkpoint.npz", "tuning.npz")):
        return None
    if not any((folder / name).exists() for name in _RESULTS):
        return None
    if _has_started(folder):  # it may have been killed just before its first checkpoint
        if not (folder / result.FILE).exists():
            return None
        so_far = result.load_result(folder)
        if so_far.stopped == "running" and len(so_far.curve) <= 1:
            return None
    return "checkpoints (state/)"


def _has_started(folder: Path) -> bool:
    return any(folder.glob("state*/*.npz"))


def require_same_inputs(folder: Path, inputs: Mapping[str, Any]) -> None:
    """Records what a new run is made from, and refuses to resume one that was made otherwise."""
    inputs = json.loads(json.dumps({"format_version": FORMAT_VERSION, **inputs}))
    if not _has_started(folder):
        files.write_json(folder / _INPUTS, inputs)
        return
    recorded = _recorded(folder)
    if inputs.get("from") == SHIPPED_START and recorded.get("from") in _SHIPPED_DIGESTS:
        recorded["from"] = SHIPPED_START
    changes = [
        _describe(name, recorded.get(name), value)
        for name, value in inputs.items()
        if recorded.get(name) != value
    ]
    if changes:
        raise CompilerOptError(
            "\n".join([f"cannot resume the run in {folder}:", *changes]), _start_anew(folder)
        )


def extract_corpus(folder: Path, extract: Callable[[Path], Extraction]) -> Extraction:
    """Has `extract` write the run's corpus; or, once the run has begun, checks that it is current.

    The check extracts into a draft, so that a refused run keeps the corpus that it learned from.
    """
    corpus = folder / "corpus"
    if not _has_started(folder):
        return extract(corpus)
    with files.draft_folder(folder) as draft:
        fresh = draft / corpus.name
        if corpus.is_dir():  # so that unchanged units are not compiled again
            shutil.copytree(corpus, fresh, symlinks=True, copy_function=_link_or_copy)
        with rule.forcing(True):
            extracted = extract(fresh)
        llvm = find_llvm(extracted.clang)
        intact = False
        with contextlib.suppress(CompilerOptError):
            intact = digest_projects(load_projects([corpus], llvm)) == _recorded(folder).get(
                "corpus"
            )
        if not (intact and _is_of_first_release(corpus) and _units(corpus) == _units(fresh)):
            require_same_inputs(folder, {"corpus": digest_projects(load_projects([fresh], llvm))})
    if not intact:
        return extract(corpus)
    corpus = corpus.resolve()
    return dataclasses.replace(extracted, corpus=corpus, with_clang=rebuild.read(corpus))


def _link_or_copy(source: str, target: str) -> None:
    link_or_copy(Path(source), Path(target))


def _is_of_first_release(corpus: Path) -> bool:
    """That release recorded no links, so the same sources now give another corpus."""
    return not (corpus / kinds.CORPUS.manifest).exists()


def _units(corpus: Path) -> set[tuple[str, ...]]:
    """The digest of each extracted unit's IR, with its options."""
    stamps = map(files.read_json, (corpus / STAMPS).glob("*.json"))
    return {(stamp["hash"], *stamp["arguments"]) for stamp in stamps}


def recorded_budget(folder: Path) -> int | None:
    """The compiles that the run in `folder` was given, if there is one."""
    compiles = _recorded(folder).get("compiles") if _has_started(folder) else None
    return compiles if isinstance(compiles, int) else None


def _recorded(folder: Path) -> dict[str, Any]:
    path, fix = folder / _INPUTS, _start_anew(folder)
    return files.decode(files.read_json(path, fix), dict[str, Any], path, fix)


def _start_anew(folder: Path) -> str:
    return f"give another --out; add --from {folder} to train on from this run's policy"


def _describe(name: str, before: Any, now: Any) -> str:
    if name not in _CONTENTS:
        return f"{name} was {before!r} and is now {now!r}"
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return f"{name} has changed"
    differing = sorted(key for key in {*before, *now} if before.get(key) != now.get(key))
    return f"{name} has changed, in project(s) {', '.join(differing[:5])}"


def digest_projects(projects: Sequence[Project]) -> dict[str, str]:
    """By project: a hash of its modules, their options and its links, wherever the corpus lies."""
    digests = {}
    for project in projects:
        digest = hashlib.sha256()
        for module in project.modules:
            home = str(module.bitcode).removesuffix(f"{module.name}{module.bitcode.suffix}")
            options = [argument.replace(home, "") for argument in module.arguments]
            digest.update(json.dumps([module.name, options]).encode())
            digest.update(module.bitcode.read_bytes())
        for link in project.links:
            digest.update(link.digest.encode())
        digests[project.name] = digest.hexdigest()[:16]
    return digests


def digest_policy(policy: Policy) -> str:
    description, arrays = storage.to_data(policy)
    digest = hashlib.sha256(json.dumps(description).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]
