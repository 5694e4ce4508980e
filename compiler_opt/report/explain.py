"""The import path that release 0.1 documented for `api.explain`."""

from compiler_opt.attribution.explain import CallSite, Explanation, explain

__all__ = ["CallSite", "Explanation", "explain"]
