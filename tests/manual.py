"""Reads the manual's pages as a Markdown parser does."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def _anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def scripts(page):
    """By the anchor of each section: its blocks of shell commands, joined."""
    found, section = {}, ""
    tokens = _tokens(page)
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type == "heading_open":
            section = _anchor(following.content)
        elif token.type == "fence" and token.info == "sh":
            found[section] = found.get(section, "") + token.content
    return found


def anchors(page):
    tokens = _tokens(page)
    return {
        _anchor(tokens[n + 1].content) for n, t in enumerate(tokens) if t.type == "heading_open"
    }


def links(page):
    """The targets of its links and images, less those on the web."""
    inline = (child for token in _tokens(page) for child in token.children or ())
    targets = (child.attrGet("href") or child.attrGet("src") for child in inline)
    return [target for target in targets if target and "://" not in target]
