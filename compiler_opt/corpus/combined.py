"""A folder of corpora that ml-compiler-opt's combine_training_corpus has joined.

Its description only lists their modules, each behind the name of its corpus. The projects and
links stay in those corpora.

A project loses its links if one of its modules is taken off the combined list. The tool refuses to
mix ThinLTO corpora with others. It also refuses one of release 0.1, which has `projects` in its
corpus_description.json: that one must be extracted again.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection
from pathlib import Path

from compiler_opt import progress
from compiler_opt.corpus.description import (
    DESCRIPTION,
    PROJECTS,
    Description,
    member,
    read_description,
)
from compiler_opt.errors import CompilerOptError


def parts_of(folder: Path, description: Description) -> dict[str, Description]:
    """By name, the corpora that `folder` combines, with the modules that it lists of each.

    Empty if it is no such folder, or if it says for itself which modules link together.
    """
    if (folder / PROJECTS).exists() or list(description.projects) != [folder.name]:
        return {}
    listed = collections.defaultdict(set)
    for name in description.projects[folder.name]:
        part, _, rest = name.partition("/")
        listed[part].add(rest)
    if not all((member(folder, part, "") / DESCRIPTION).exists() for part in listed):
        return {}
    if not any(next((folder / part).rglob(PROJECTS), None) for part in listed):
        return {}
    return {
        part: _narrowed(read_description(folder / part), listed[part], description, folder / part)
        for part in sorted(listed)
    }


def _narrowed(
    own: Description, names: Collection[str], whole: Description, at: Path
) -> Description:
    """Follows edits of the combined description: modules taken out, or a command for all."""
    kept = {p: [name for name in group if name in names] for p, group in own.projects.items()}
    cut = {project for project in own.links if kept.get(project) != own.projects.get(project)}
    for project in sorted(cut):
        progress.say(f"{at}: not using the links of {project}, some of whose modules are left out")
    if unknown := sorted(set(names).difference(*own.projects.values())):
        raise CompilerOptError(
            f"{at.parent / DESCRIPTION} names {unknown[0]!r} of {at}, which no longer lists it",
            "run combine_training_corpus again",
        )
    return dataclasses.replace(
        own,
        projects={project: group for project, group in kept.items() if group},
        links={project: links for project, links in own.links.items() if project not in cut},
        override=whole.override,
    )
