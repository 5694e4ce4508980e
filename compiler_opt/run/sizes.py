"""Sets a run's result beside the build as it is, and beside what ordinary flags would save."""

from __future__ import annotations

from pathlib import Path

from compiler_opt.corpus import free_bytes, rebuild
from compiler_opt.corpus.free_bytes import Row
from compiler_opt.outputs import kinds
from compiler_opt.rollout.savings import Evaluation
from compiler_opt.run.options import Options


def table(options: Options, evaluation: Evaluation) -> tuple[Row, ...]:
    """The corpus's rows, then the policy's. There are none if the build's links are not known."""
    if not options.is_whole:
        return ()
    rows, how = free_bytes.read(Path(options.source)), rebuild.read(Path(options.source))
    if not rows and how and how.original_bytes:
        rows = (free_bytes.as_it_is(sum(how.original_bytes.values()), bool(how.gcc_bytes)),)
    if not rows:
        return ()
    if not _is_of_whole_build(options, evaluation):
        why = "the run did not link this build; `compiler-opt evaluate` does"
        return (*rows, Row("with the policy", "", None, why))
    total = evaluation.total
    bases = [f'"{row.change}"' for row in rows if row.bytes == total.heuristic_linked]
    base = next(iter(bases), f"{total.heuristic_linked:,} with no policy")
    own = f"the policy saves {total.saved:,} on top of {base}"
    return (*rows, Row("with the policy", own, total.policy_linked))


def deploy_with_clang(
    options: Options, evaluation: Evaluation, has_plugin: bool
) -> rebuild.WithClang | None:
    """Leaves beside the plugin what gives the build clang or LTO, if it was extracted with them.

    Where the result would be no better than the build as it is, that runs the build's own commands.
    """
    corpus, folder = Path(options.source).resolve(), Path(options.out, kinds.WITH_CLANG.name)
    how = rebuild.read(corpus)
    if not (how and has_plugin):
        rebuild.withdraw(folder)
        return None
    sizes = how.changed_sizes
    if sizes and _is_of_whole_build(options, evaluation):
        sizes = {a.path: (a.policy, a.policy_overflow) for a in evaluation.artefacts}
    is_smaller = sum(size for size, _ in sizes.values()) < sum(how.original_bytes.values())
    fits = all(over <= how.original_overflow.get(path, 0) for path, (_, over) in sizes.items())
    return rebuild.deploy(corpus, folder, is_used=not sizes or (is_smaller and fits))


def _is_of_whole_build(options: Options, evaluation: Evaluation) -> bool:
    return bool(evaluation.artefacts) and not (evaluation.estimate or options.validate)
