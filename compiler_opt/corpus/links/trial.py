"""Runs a build's links on any objects, before there is a corpus to hold them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import msgspec

from compiler_opt import files
from compiler_opt.corpus.links.driver import gcc_lto
from compiler_opt.corpus.links.inputs import Finder, Unusable
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process
from compiler_opt.toolchain.link.recipe import ModuleObject
from compiler_opt.toolchain.link.replay import Linked, run_link
from compiler_opt.toolchain.readers import is_machine_code


def link_all(
    finder: Finder,
    names: Mapping[str, str],
    object_at: Callable[[str], bytes],
    limits: process.Limits,
    jobs: int,
) -> dict[str, Linked]:
    """Links the outputs that `names` has, in its order. Raises Unusable at the first that fails.

    `object_at` gives the contents for the real path of each object that the build compiles.
    """
    linked: dict[str, Linked] = {}
    for output, name in names.items():
        with files.scratch_folder() as store:
            try:
                draft = finder.draft(output)
                objects = {path: object_at(path) for path in draft.named(ModuleObject)}
                link = finder.link(output, name, not all(map(is_machine_code, objects.values())))
                for digest, data in finder.contents.items():
                    (store / digest).write_bytes(data)
                env: dict[str, str] = {}
                if any(b".gnu.lto_" in data for data in objects.values()):
                    arguments, env = gcc_lto(draft.command, draft.linker)
                    link = msgspec.structs.replace(link, arguments=(*arguments, *link.arguments))
                linked[output] = run_link(
                    finder.llvm,
                    msgspec.structs.replace(link, store=store),
                    objects,
                    {earlier: done.binary for earlier, done in linked.items()},
                    env=env,
                    limits=process.Limits(limits.seconds * max(len(objects), 1)),
                    threads=jobs,
                )
            except CompilerOptError as error:
                raise Unusable({output: error.message}) from None
    return linked
