"""Compiles a corpus under a policy, and says what drove its decisions."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from compiler_opt import progress
from compiler_opt.attribution.explain_passes import PassesExplained, explain_passes
from compiler_opt.corpus.format import load_projects
from compiler_opt.corpus.own_clang import with_own_clang
from compiler_opt.errors import CompilerOptError
from compiler_opt.files import StrPath, as_list
from compiler_opt.policy.importance import Importance, Influence, influences, rank_features
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.builder import Builder, Side
from compiler_opt.rollout.decided import decided
from compiler_opt.rollout.linking import build_cost, count_modules
from compiler_opt.rollout.pool import open_pool
from compiler_opt.rollout.savings import SetAside
from compiler_opt.toolchain.cxx_names import short_forms, without_templates
from compiler_opt.toolchain.decisions import Decisions, name_key
from compiler_opt.toolchain.demangle import demangle
from compiler_opt.toolchain.llvm import Llvm, install_command
from compiler_opt.toolchain.workers import Workers

_SAMPLE_ROWS = 10_000
_INFLUENCES = 4
_SUGGESTION_NAMES = 20_000


@dataclass(frozen=True)
class CallSite:
    module: str
    caller: str  # demangled
    callee: str
    heuristic_inlines: bool  # what LLVM would have chosen, with the code as it then stood
    policy_inlines: bool
    inlined: bool  # LLVM can still find that a call cannot be inlined
    score: float | None  # of the network, which inlines above zero; None if it was not asked
    tuned: bool  # the choice is stored by name, and overrules the score
    influences: tuple[Influence, ...]


@dataclass(frozen=True)
class Explanation:
    decisions: int
    policy_inlines: int
    heuristic_inlines: int
    disagreements: int
    follows_heuristic: bool
    ranking: tuple[Importance, ...]
    unused: tuple[str, ...]  # features that the policy declares to have no effect
    function: str | None
    call_sites: tuple[CallSite, ...]  # in `function` or to it, in the order decided
    set_aside: tuple[SetAside, ...]
    passes: PassesExplained | None = None  # with just `function`, if that was given


def explain(
    corpora: StrPath | Sequence[StrPath],
    policy: StrPath | Policy,
    *,
    function: str | None = None,
    seed: int = 0,
    workers: Workers = Workers(),
) -> Explanation:
    """Ranks the features by their effect on decisions, and lists the call sites of `function`.

    For a policy that chooses passes, it also measures what those save in each function.
    `function` is a symbol, a demangled name, or such a name less its parameters, its template
    arguments or its outer scopes.
    """
    corpora, policy = as_list(corpora), load_policy(policy)
    sample = _Sample(policy, seed)
    counts = np.zeros(4, int)
    with open_pool(with_own_clang(workers, corpora)) as pool:
        search = None if function is None else _Search(function, policy, pool.llvm)
        projects = load_projects(corpora, pool.llvm)
        builder = Builder(pool, count_modules(projects))
        with progress.stage("recording decisions", build_cost(projects)) as builder.stage:
            for unit in decided(builder, projects, [Side.deployed(pool.llvm, policy)]):
                log = unit.log
                ours, theirs = log.sites["inline"], log.sites["heuristic"]
                counts += (len(log), ours.sum(), theirs.sum(), (ours != theirs).sum())
                if len(log):
                    sample.add(log.select(policy.used_names))
                if search:
                    search.add(unit.name, log)
        passes = None
        if policy.passes and not policy.cold_only:
            with progress.stage("measuring passes", 2 * build_cost(projects)) as builder.stage:
                passes = explain_passes(builder, projects, policy, policy.passes)
    if passes and search:
        own = tuple(row for row in passes.functions if name_key(row.symbol) in search.keys)
        passes = replace(passes, functions=own)
    decisions, policy_inlines, heuristic_inlines, disagreements = counts.tolist()
    if not decisions:
        raise CompilerOptError(
            f"clang made no inlining decision in {', '.join(map(str, corpora))}: "
            "no function optimised for size calls one that its module defines",
            "give a corpus that was built with -Oz or -Os",
        )
    return Explanation(
        decisions=decisions,
        policy_inlines=policy_inlines,
        heuristic_inlines=heuristic_inlines,
        disagreements=disagreements,
        follows_heuristic=policy.follows_heuristic,
        ranking=rank_features(policy, sample.values, seed),
        unused=tuple(sorted(policy.unused)),
        function=function,
        call_sites=search.result() if search else (),
        set_aside=builder.failures.set_aside,
        passes=passes,
    )


class _Sample:
    """A uniform sample of rows in bounded memory: those that drew the lowest numbers."""

    def __init__(self, policy: Policy, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._draws: NDArray[np.float64] = np.zeros(0)
        self.values: Floats = np.zeros((0, sum(f.width for f in policy.used)), np.float32)

    def add(self, rows: Floats) -> None:
        draws = np.concatenate([self._draws, self._random.random(len(rows))])
        kept = np.argsort(draws)[:_SAMPLE_ROWS]
        self._draws, self.values = draws[kept], np.concatenate([self.values, rows])[kept]


class _Search:
    """Collects the call sites in and to the functions that a name stands for."""

    def __init__(self, name: str, policy: Policy, llvm: Llvm) -> None:
        if not name.strip():
            raise CompilerOptError("the function's name is empty", "give --function a name")
        if not llvm.has_headers:
            raise CompilerOptError(
                "only the plugin knows the names of functions, and it needs LLVM's headers",
                install_command(llvm.major),
            )
        self._name, self._policy, self._llvm = name, policy, llvm
        self._sites: list[CallSite] = []
        self._seen: set[str] = set()
        self.keys: set[int] = set()  # of the names that match

    def add(self, module: str, log: Decisions) -> None:
        full = demangle(log.names, self._llvm)
        short = demangle(log.names, self._llvm, parameters=False)
        if len(self._seen) < _SUGGESTION_NAMES:
            self._seen.update(map(without_templates, short.values()))
        named = np.array([self._matches(s, full[s], short[s]) for s in log.names], bool)
        self.keys.update(log.functions["key"][named].tolist())
        rows = np.flatnonzero(named[log.sites["caller"]] | named[log.sites["callee"]])
        if not len(rows):
            return
        reasons = influences(self._policy, log.select(self._policy.used_names)[rows], _INFLUENCES)
        self._sites += [
            CallSite(
                module=module,
                caller=full[log.names[site["caller"]]],
                callee=full[log.names[site["callee"]]],
                heuristic_inlines=bool(site["heuristic"]),
                policy_inlines=bool(site["inline"]),
                inlined=bool(site["done"]),
                score=None if self._policy.follows_heuristic else float(site["score"]),
                tuned=bool(site["forced"]),
                influences=reason,
            )
            for site, reason in zip(log.sites[rows], reasons, strict=True)
        ]

    def result(self) -> tuple[CallSite, ...]:
        if not self.keys:
            wanted = without_templates(self._name.partition("(")[0])
            near = difflib.get_close_matches(wanted, sorted(self._seen), cutoff=0.5)
            raise CompilerOptError(
                f"the corpus defines no function named {self._name!r}",
                f"did you mean {' or '.join(near)}?"
                if near
                else "give a symbol, or a name such as Class::method",
            )
        return tuple(self._sites)

    def _matches(self, symbol: str, full: str, short: str) -> bool:
        wanted = self._name.partition(".llvm.")[0].partition(" #")[0].replace(" ", "")
        forms: tuple[str, ...] = (
            symbol,
            full,
            full.removesuffix(" const"),
            short,
            without_templates(short),
        )
        forms += (*short_forms(full), short_forms(short)[0])  # as the summaries print it
        return any(f"::{form.replace(' ', '')}".endswith(f"::{wanted}") for form in forms)
