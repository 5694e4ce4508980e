"""How the features that a clang sends differ from the spec."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from compiler_opt.features.settings import FeatureSettings
from compiler_opt.features.spec import NOT_INPUTS, Source, feature_set
from compiler_opt.toolchain.decisions import Column


@dataclass(frozen=True)
class Drift:
    """Features are given as spec lines, such as 'heat float32[4]'."""

    new: tuple[str, ...] = ()  # sent, but not in the spec
    changed: tuple[str, ...] = ()  # sent with another dtype or width; as they are sent
    missing: tuple[str, ...] = ()  # the names of those in the spec that are not sent

    def __bool__(self) -> bool:
        return bool(self.new or self.changed or self.missing)

    def describe(self) -> str:
        """A line for each kind of difference."""
        kinds = (
            ("clang sends feature(s) that the spec lacks", self.new),
            ("clang sends feature(s) with another dtype or shape than the spec's", self.changed),
            ("clang does not send the spec's feature(s)", self.missing),
        )
        return "\n".join(f"{words}: {', '.join(lines)}" for words, lines in kinds if lines)

    def remedy(self) -> str:
        """The flags that make the spec agree with this clang."""
        settings = FeatureSettings()
        bindings = []
        if self.new or self.changed:
            bindings.append(f"Features.clang={[*settings.clang, *self.new, *self.changed]}")
        if self.missing:
            bindings.append(f"Features.without={[*settings.without, *self.missing]}")
        return " ".join(f'--gin_bindings "{binding}"' for binding in bindings)


def drift(columns: Sequence[Column]) -> Drift:
    """Compares the `columns` of any compile's decisions with the spec in force."""
    spec = {f.name: f for f in feature_set("extended") if f.source is Source.LLVM}
    ignored = {*NOT_INPUTS, *FeatureSettings().without}
    sent = {c.name: c for c in columns if c.dtype and c.name not in ignored}
    lines = {
        name: f"{name} {c.dtype}" + (f"[{c.width}]" if c.width > 1 else "")
        for name, c in sent.items()
    }
    return Drift(
        new=tuple(lines[name] for name in sent if name not in spec),
        changed=tuple(
            lines[name]
            for name, c in sent.items()
            if name in spec and (c.dtype, c.width) != (spec[name].dtype, spec[name].width)
        ),
        missing=tuple(name for name in spec if name not in sent),
    )
