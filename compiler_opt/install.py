"""Tells a light install, which cannot train or export, from a full one."""

from __future__ import annotations

import importlib.util

from compiler_opt.errors import CompilerOptError

_FULL_ONLY = ("tensorflow", "tf_keras", "tf_agents")


class NotInstalled(CompilerOptError):
    """An optional part is not installed."""


def require_full() -> None:
    """Refuses a light install. It imports nothing, so a command can ask before it starts work."""
    if not all(map(importlib.util.find_spec, _FULL_ONLY)):
        raise NotInstalled(
            "training and export need TensorFlow, which this light install lacks",
            "run tools/setup in a clone, or install it with pip on Python 3.11",
        )
