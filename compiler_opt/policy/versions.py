"""The names of the shipped policies.

Each lies in a folder such as `pretrained-1`, and never changes once it is released. A name without
a number stands for the highest.
"""

from __future__ import annotations

from pathlib import Path

FOLDER = Path(__file__).with_name("shipped")
FAMILIES = {"extended": "pretrained", "llvm": "pretrained-llvm"}  # by feature set


def shipped_policies() -> dict[str, Path]:
    """The folder of each name, with and without a number."""
    names = {}
    for family in FAMILIES.values():
        for number in _versions(family):
            names[family] = names[f"{family}-{number}"] = FOLDER / f"{family}-{number}"
    return names


def next_name(kind: str) -> str:
    """The name under which to ship new weights for the feature set `kind`."""
    return f"{FAMILIES[kind]}-{_versions(FAMILIES[kind])[-1] + 1}"


def _versions(family: str) -> list[int]:
    endings = (path.name.removeprefix(f"{family}-") for path in FOLDER.glob(f"{family}-*"))
    return sorted(int(ending) for ending in endings if ending.isdecimal())
