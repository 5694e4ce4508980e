"""What one module's object costs its project, without linking again."""

from __future__ import annotations

import collections
from collections.abc import Mapping

from compiler_opt.rollout.build import Build
from compiler_opt.rollout.objective import Objective
from compiler_opt.rollout.size_map import function_ids
from compiler_opt.toolchain.compile import Compiled


class ModuleCost:
    """Object bytes, less the part of each function that other modules or folding pay for.

    The linker keeps one copy of a function that n modules define, and one of k that it folds, so
    a module is charged 1 / (n k) of it. Both are counted in a real link, `build`.
    """

    def __init__(self, build: Build, objective: Objective, definitions: Mapping[int, int]) -> None:
        """`definitions` gives n for a project of which `build` is only a part."""
        self._shares: dict[int, float] = {}
        if not objective.shares_functions:
            return
        definers: collections.Counter[int] = collections.Counter()
        for index, module in enumerate(build.compiled):
            # The log also has the functions that were inlined away.
            logged = [module.decisions.functions] if module.decisions is not None else []
            tables = (module.function_sizes, *logged)
            definers.update(
                {f for table in tables for f in function_ids(table, build.scope(index)).tolist()}
            )
        for function, count in definers.items():
            copies = max(count, definitions.get(function, 1))
            self._shares[function] = 1 / (copies * build.sizes.fold_counts.get(function, 1))

    def __call__(self, index: int, compiled: Compiled) -> float:
        """The bytes charged to this compile of the build's module `index`."""
        sizes = compiled.function_sizes
        pairs = zip(function_ids(sizes, index).tolist(), sizes["bytes"].tolist(), strict=True)
        return compiled.size - sum(size * (1 - self._shares.get(f, 1)) for f, size in pairs)
