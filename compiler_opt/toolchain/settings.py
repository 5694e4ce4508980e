"""The gin settings of the plugin's build."""

from __future__ import annotations

from dataclasses import dataclass

from compiler_opt.hyperparameters import FilePath, configurable


@configurable("Plugin")
@dataclass(frozen=True)
class PluginSettings:
    """What the plugin is built from."""

    sources: tuple[FilePath, ...] = ()  # C++ files of more features, to compile into the plugin
