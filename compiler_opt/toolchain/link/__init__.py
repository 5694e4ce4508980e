"""A link as a value, and running it on other objects than the build's own."""

from compiler_opt.toolchain.link.partial import PARTIAL_PROGRAM, Icf, estimated_link, partial_link
from compiler_opt.toolchain.link.recipe import Link
from compiler_opt.toolchain.link.replay import Linked, LinkError, run_link

__all__ = [
    "PARTIAL_PROGRAM",
    "Icf",
    "Link",
    "LinkError",
    "Linked",
    "estimated_link",
    "partial_link",
    "run_link",
]
