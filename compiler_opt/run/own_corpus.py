"""RUN/corpus, which `run` extracts from the build each time that it is called."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from compiler_opt import files, progress
from compiler_opt.corpus import rebuild
from compiler_opt.corpus.extract import Extraction, extract
from compiler_opt.corpus.format import is_corpus
from compiler_opt.corpus.own_clang import with_own_clang
from compiler_opt.corpus.store import link_or_copy
from compiler_opt.errors import CompilerOptError
from compiler_opt.report.extraction import describe
from compiler_opt.run.migrations import is_same_first_corpus
from compiler_opt.run.options import Options
from compiler_opt.run.store import Store


@contextlib.contextmanager
def of(options: Options, store: Store) -> Iterator[Options]:
    """`options` with a corpus as their source, and its clang. A build is extracted first."""
    source, extraction = options.source, options.extraction or {}
    if not options.is_whole or is_corpus(source):
        if any(extraction.values()):
            raise CompilerOptError(
                f"{source} is a corpus already, so the options for extraction do not apply",
                "leave them out, or give the build's compile_commands.json",
            )
        workers = with_own_clang(options.workers, source, options.validate)
        yield dataclasses.replace(options, workers=workers)
        return
    extraction = {"free_bytes": True, **extraction}
    write = functools.partial(extract, source, workers=options.workers, **extraction)
    with written(store, write) as extracted:
        progress.say("\n".join(describe(extracted, with_advice=False)))
        workers = dataclasses.replace(options.workers, clang=extracted.clang)
        yield dataclasses.replace(options, source=store.folder / "corpus", workers=workers)


@contextlib.contextmanager
def written(store: Store, write: Callable[[Path], Extraction]) -> Iterator[Extraction]:
    """Calls `write` to make the run's corpus, and gives its result.

    If the block fails before the store has accepted the new inputs, the old corpus is put back.
    """
    corpus = store.folder / "corpus"
    if not (store.state.policies and corpus.is_dir()):
        yield write(corpus)
        return
    with files.draft_folder(store.folder) as draft:
        old = shutil.copytree(corpus, draft / "corpus", symlinks=True, copy_function=link_or_copy)
        extraction = write(corpus)
        if is_same_first_corpus(old, corpus):
            files.swap_in(old, corpus.resolve())
            yield dataclasses.replace(extraction, with_clang=rebuild.read(extraction.corpus))
            return
        try:
            yield extraction
        except CompilerOptError:
            if not store.has_begun:
                files.swap_in(old, corpus.resolve())
            raise
