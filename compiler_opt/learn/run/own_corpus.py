"""RUN/corpus, which `run` extracts from the build each time that it is called."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from compiler_opt import files
from compiler_opt.corpus import rebuild
from compiler_opt.corpus.extract import Extraction
from compiler_opt.corpus.store import STAMPS, link_or_copy
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.run import inputs
from compiler_opt.outputs import kinds


@contextlib.contextmanager
def extracted(folder: Path, extract: Callable[[Path], Extraction]) -> Iterator[Extraction]:
    """Has `extract` write the run's corpus.

    If the block is refused before it has recorded new inputs, the corpus that the run learned
    from is put back.
    """
    corpus, before = folder / "corpus", inputs.recorded(folder)
    if not (before and corpus.is_dir()):
        yield extract(corpus)
        return
    with files.draft_folder(folder) as draft:
        old = shutil.copytree(corpus, draft / "corpus", symlinks=True, copy_function=_link_or_copy)
        extraction = extract(corpus)
        if _is_of_first_release(old) and _units(old) == _units(corpus):
            files.swap_in(old, corpus.resolve())
            yield dataclasses.replace(extraction, with_clang=rebuild.read(extraction.corpus))
            return
        try:
            yield extraction
        except CompilerOptError:
            if inputs.recorded(folder) == before:
                files.swap_in(old, corpus.resolve())
            raise


def _link_or_copy(source: str, target: str) -> None:
    link_or_copy(Path(source), Path(target))


def _is_of_first_release(corpus: Path) -> bool:
    """That release recorded no links, so the same sources now give another corpus."""
    return not (corpus / kinds.CORPUS.manifest).exists()


def _units(corpus: Path) -> set[tuple[str, ...]]:
    """The digest of each extracted unit's IR, with its options."""
    stamps = map(files.read_json, (corpus / STAMPS).glob("*.json"))
    return {(stamp["hash"], *stamp["arguments"]) for stamp in stamps}
