"""The built-in measures of quality, which say what a precision costs. See docs/shipping.md."""

from __future__ import annotations

MEASURES = ("cosine", "top1", "rank", "perplexity")


def is_function(target: str | None) -> bool:
    """As `file.py:function` is, and a file's name is not."""
    return bool(target and ":" in target and all(map(str.isidentifier, target.rpartition(":")[2].split("."))))


def merit(measure: str | None, quality: float) -> float:
    """Of two qualities, the one with more of this is better."""
    return -quality if measure == "perplexity" else quality


def quality_text(measure: str | None, quality: float) -> str:
    return f"{(measure or '').rpartition(':')[2]} {quality:.6g}"
