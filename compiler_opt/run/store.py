"""The folder of a run: one process at a time, its checkpoint, and the files that users see."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.learn.checkpoint import Checkpoint, digest_policy
from compiler_opt.outputs import kinds, rule
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.sources import anonymous
from compiler_opt.policy.storage import from_data, is_policy, load_policy, save_policy, to_data
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build
from compiler_opt.rollout.builder import Builder
from compiler_opt.run import inputs, migrations
from compiler_opt.run.best import plain
from compiler_opt.run.state import State
from compiler_opt.toolchain.compile import Advisor

_LOCK = ".run-lock"
_GITIGNORE = """\
# Commit policy/, and with-clang/ if it is there. compiler-opt makes all the rest again.
/*
!/.gitignore
!/policy/
!/with-clang/
"""


class Store:
    """The run in the locked `folder`. Its `state` is empty if none has a checkpoint there."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.cache_folder = folder, folder / "state" / "cache"
        self._path = folder / "state" / "checkpoint.npz"
        try:
            stored = Checkpoint.load(self._path) if self._path.exists() else Checkpoint()
            is_current = "memories" in stored.facts
            self.state = State.of(stored) if is_current else migrations.migrated(folder) or State()
        except (KeyError, TypeError, ValueError) as error:
            fix = inputs.start_anew(folder)
            raise CompilerOptError(f"the run in {folder} is damaged ({error!r})", fix) from None
        # In a folder that `--force` shares with the user's files, git must go on seeing those.
        products = {name.partition("/")[0] for name in kinds.WHOLE_RUN} | {"state", "corpus"}
        others = {p.name for p in folder.iterdir() if not p.is_symlink()} - products - {_LOCK}
        self._is_ours = not others
        self.has_begun = False  # whether this call has accepted its inputs

    def begin(self, now: dict[str, Any]) -> None:
        """Refuses the inputs `now`, or writes them down. Until then the folder is as it was."""
        inputs.require_compatible(self.folder, self.state.tally.inputs, now)
        self.has_begun = True
        if self.state.policies:
            self.save()
        migrations.remove_old_files(self.folder)
        files.write_json(self.folder / inputs.FILE, {"format_version": inputs.FORMAT_VERSION} | now)
        if self._is_ours and not os.path.lexists(self.folder / ".gitignore"):
            with files.new_file(self.folder / ".gitignore") as partial:
                partial.write_text(_GITIGNORE)

    def keep(
        self, user: str, builder: Builder, builds: Sequence[Build], maker: Policy | Advisor
    ) -> None:
        """Caches what `maker` built, in place of what `user` kept before."""
        if isinstance(maker, Policy):
            maker = advisor_for(builder.llvm, maker, log_also=maker.features)
        self.state.tally.cached[user] = builder.remember(builds, maker)

    def save(self) -> None:
        """Replaces the checkpoint in one step, and then deletes what only the old one needed."""
        self.state.to_checkpoint().save(self._path)
        needed = {name for names in self.state.tally.cached.values() for name in names}
        for path in self.cache_folder.glob("*"):
            if path.name not in needed:
                path.unlink()

    def found_policy(self) -> Policy | None:
        """The policy in the folder, if it is none of this run's: one that a team committed."""
        if not is_policy(self.folder / "policy"):
            return None
        try:
            policy = load_policy(self.folder / "policy")
        except CompilerOptError:
            if self.state.policies:  # so it can be restored
                return None
            raise
        ours = (form for p in self.state.policies.values() for form in (p, plain(p)))
        return None if any(_is_stored(form, policy) for form in ours) else policy

    def write_policy(self, policy: Policy, name: str = "policy") -> None:
        """Leaves `policy` in the folder `name`, untouched if it is there already."""
        with contextlib.suppress(CompilerOptError):
            if _is_stored(policy, load_policy(self.folder / name)):
                return
        save_policy(policy, self.folder / name)


@contextlib.contextmanager
def claimed(
    folder: Path, given: Sequence[object] = (), force: bool = False, whole_run: bool = False
) -> Iterator[Store]:
    """Holds the folder against other processes, unless a run there would cost the user a file.

    `given` are the command's input paths, and `force` holds for the whole block. `whole_run` is for
    `adapt` and `run`, which write more, and can go on from a policy alone.
    """
    is_new, has_policy = not folder.exists(), is_policy(folder / "policy")
    is_run = (folder / _LOCK).exists() or kinds.RUN_RECORD.describes(folder / inputs.FILE)
    with rule.forcing(force):
        products = kinds.WHOLE_RUN if whole_run else kinds.TRAINING_RUN
        rule.require_run_folder(folder, is_run or (has_policy and whole_run), products, given)
    before = set() if is_new else set(os.listdir(folder))
    with files.exclusively(folder / _LOCK, f"another run is using {folder}"), rule.forcing(force):
        try:
            for place in (folder, folder / "state"):
                files.remove_partials(place)
            store = Store(folder)
            if has_policy and not (store.state.policies or whole_run or force):
                raise CompilerOptError(
                    f"the run in {folder} has lost its checkpoint (state/), so it "
                    "cannot be resumed, and a new run would replace its policy",
                    f"{inputs.start_anew(folder)}; or add --force to start again here",
                )
            yield store
        finally:
            if set(os.listdir(folder)) - before == {_LOCK} and not is_run:  # it never got started
                (folder / _LOCK).unlink()
                if is_new:
                    folder.rmdir()


def _is_stored(policy: Policy, loaded: Policy) -> bool:
    """Whether saving `policy` and loading it would give `loaded`."""
    return digest_policy(from_data(*to_data(anonymous(policy)))) == digest_policy(loaded)
