"""Results of compiles and links on disk, each named by a hash of everything that shaped it.

It is never needed: an entry that is lost, damaged or made by other tools is just made again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import json
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard

from compiler_opt import files
from compiler_opt.corpus.format import Project
from compiler_opt.rollout.advisors import advisor_digest
from compiler_opt.rollout.jobs import Job, LinkJob, LinkOutput
from compiler_opt.toolchain.compile import Compiled
from compiler_opt.toolchain.link.recipe import Link
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Module
from compiler_opt.toolchain.plugin_build import training_plugin

Result = TypeVar("Result", Compiled, LinkOutput)
Entry = tuple[Job, Compiled] | tuple[LinkJob, LinkOutput]


def portable_arguments(module: Module) -> list[str]:
    """The module's options, without the path of the corpus."""
    home = str(module.bitcode).removesuffix(f"{module.name}{module.bitcode.suffix}")
    return [argument.replace(home, "") for argument in module.arguments]


def digest_projects(projects: Sequence[Project]) -> dict[str, str]:
    """By project: a hash of its modules, their options and its links, wherever the corpus lies."""
    digests = {}
    for project in projects:
        digest = hashlib.sha256()
        for module in project.modules:
            digest.update(json.dumps([module.name, portable_arguments(module)]).encode())
            digest.update(module.bitcode.read_bytes())
        for link in project.links:
            digest.update(link.digest.encode())
        digests[project.name] = digest.hexdigest()[:16]
    return digests


class Cache:
    """The entries in `folder`, for compiles and links by `llvm`."""

    def __init__(self, folder: Path, llvm: Llvm) -> None:
        self._folder = folder
        plugin = training_plugin(llvm).parts[-2:] if llvm.has_headers else ()
        self._tools = [llvm.version, *plugin, _reader_digest()]
        self._digest = functools.cache(_digest)
        self._written: weakref.WeakKeyDictionary[object, Path] = weakref.WeakKeyDictionary()

    def get(self, job: Job | LinkJob, kind: type[Result]) -> Result | None:
        """The stored result of `job`, if there is one. A damaged entry is deleted."""
        path = self._path(job)
        try:
            data = zstandard.decompress(path.read_bytes())
            return msgspec.msgpack.decode(data, type=kind, dec_hook=_load_array)
        except (zstandard.ZstdError, msgspec.DecodeError):
            path.unlink(missing_ok=True)
        except OSError:
            pass
        return None

    def put(self, entries: Iterable[Entry]) -> list[str]:
        """Stores the entries that it lacks, and gives the file names of all."""
        names, packer = [], zstandard.ZstdCompressor(level=-1, write_checksum=True)
        for job, result in entries:
            names.append((path := self._path(job)).name)
            with contextlib.suppress(KeyError, OSError):  # a new policy leaves most results alone
                path.hardlink_to(self._written[result])
            if not path.exists():
                # A name that is not UTF-8 cannot be stored. Its module is compiled each time.
                with contextlib.suppress(UnicodeEncodeError), files.new_file(path) as partial:
                    data = msgspec.msgpack.encode(result, enc_hook=_save_array)
                    partial.write_bytes(packer.compress(data))
            self._written[result] = path
        return names

    def _path(self, job: Job | LinkJob) -> Path:
        if isinstance(job, Job):
            inputs = [self._digest(job.module)]
        else:
            given = (*job.objects.values(), *job.libraries.values())
            inputs = [self._digest(job.link), *(hashlib.sha256(b).hexdigest() for b in given)]
        facts = json.dumps([self._tools, inputs, advisor_digest(job.advisor)])
        return self._folder / hashlib.sha256(facts.encode()).hexdigest()[:32]


def _digest(what: Module | Link) -> str:
    if isinstance(what, Link):
        return what.digest
    return ascii([what.name, what.lto, portable_arguments(what), files.sha256(what.bitcode)])


@functools.cache
def _reader_digest() -> str:
    """A hash of the Python code that turns the tools' output into results."""
    sources = sorted((Path(__file__).parents[1] / "toolchain").rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _save_array(array: Any) -> bytes:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getvalue()


def _load_array(_: type, data: bytes) -> Any:
    return np.load(io.BytesIO(data), allow_pickle=False)
