"""Chooses how a build will be made with the policy: as it is, or by a route that changes it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from compiler_opt.corpus.builds.plan import Failure, Plan, failure_of
from compiler_opt.corpus.builds.units import Unit
from compiler_opt.corpus.compilers.driver import Kind
from compiler_opt.corpus.emit import Emitted
from compiler_opt.corpus.links.inputs import Unusable
from compiler_opt.corpus.links.selection import Selection
from compiler_opt.corpus.route.search import Changes, Route, Router, Way, changed
from compiler_opt.corpus.store import Store, obtain_all
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.clang_for_gcc.words import has_lto
from compiler_opt.toolchain.module import Lto


class NoRoute(Unusable):
    """Clang cannot stand in for GCC in some links, though these work."""

    FIX = "keep the units at fault with GCC by --exclude, or choose other links by --artefact"


@dataclass(frozen=True)
class Choice:
    router: Router
    route: Route | None  # None if the build's own compiler and linker take the policy
    units: dict[str, Unit]  # by object: those that become modules, as they will be compiled
    emitted: dict[Unit, Emitted]
    compiled: int  # units whose IR was not at hand
    failed: list[Failure]
    notes: list[str]

    def sources_that_go(self, way: Way) -> dict[str, str]:
        """By source: why the route has taken it down to this way."""
        if self.route is None:
            return {}
        reasons, ways = self.route.reasons.items(), self.route.ways
        return {self.router.units[p].source_path: why for p, why in reasons if ways[p] == way}


def choose(selection: Selection, planned: Plan, store: Store, lto: Lto, jobs: int) -> Choice:
    """Puts the modules' IR into `store`. `lto` is what the user asks for. Raises Unusable."""
    front_end, notes = store.front_end, []
    of_gcc = [unit for unit in planned.units if front_end.compilers.kind(unit) is Kind.GCC]
    if of_gcc and has_lto(planned.added):
        raise CompilerOptError("--flags cannot give LTO to a GCC build", "use --lto full")
    if lto and not of_gcc and any(has_lto(unit.arguments) for unit in planned.units):
        notes.append("The build has LTO already, so --lto changes nothing.")
        lto = None
    if lto:
        _require_plugin_in_link(selection, store)
    elif any(has_lto(unit.arguments) for unit in of_gcc):
        lto = "full"
    smallest_level = bool(of_gcc) and cc1.opt_level(planned.added) == "O0"
    first = {unit: changed(unit, smallest_level, lto) for unit in planned.units}
    emitted, compiled, failed = obtain_all(store, list(first.values()), jobs, False)
    if failed and not emitted:
        raise failure_of(failed, f"clang {front_end.llvm.major} can take none of the units")
    units = {unit.object_path: unit for unit, new in first.items() if new in emitted}
    names = {output: selection.names[output] for output in selection.outputs}
    router, route = Router(selection.finder, names, units, store, jobs, lto), None
    if of_gcc or lto:
        route = _route(router, Changes(smallest_level, folds=bool(lto), lto=lto), notes)
    if route:
        units = {
            path: changed(unit, smallest_level, lto if route.ways[path] == "lto" else None)
            for path, unit in units.items()
            if route.ways[path] != "own"
        }
    if missing := [unit for unit in units.values() if unit not in emitted]:
        emitted |= obtain_all(store, missing, jobs, True)[0]
    emitted = {unit: emitted[unit] for unit in units.values()}
    return Choice(router, route, units, emitted, compiled, failed, notes)


def _route(router: Router, changes: Changes, notes: list[str]) -> Route | None:
    """With these changes if they can be made, and else without LTO."""
    _ = router.originals.images  # a link that fails as it is, is no fault of a route
    try:
        route = router.route(changes)
        if set(route.ways.values()) == {"own"}:
            raise Unusable(dict.fromkeys(route.images, _why_none(router, route)))
        return route
    except Unusable as error:
        if not changes.lto:
            causes = {o: f"with clang's objects, {why}" for o, why in error.causes.items()}
            raise NoRoute(causes) from None
        notes.append(f"LTO is not used: with lld, {min(error.causes.values())}")
    if any(map(router.is_gcc, router.units)):
        return _route(router, dataclasses.replace(changes, folds=False, lto=None), notes)
    return None


def _why_none(router: Router, route: Route) -> str:
    path, why = min(route.reasons.items())
    return f"no unit can be taken, as with {router.units[path].source_path}: {why}"


def _require_plugin_in_link(selection: Selection, store: Store) -> None:
    is_wasm = any(selection.finder.drafts[output].linker.is_wasm for output in selection.outputs)
    if is_wasm or not store.front_end.llvm.has_headers:
        raise CompilerOptError(
            f"--lto needs a linker that loads plugins, and {'wasm-ld' if is_wasm else 'this lld'} "
            "does not",
            "add -flto to the build itself",
        )
