"""Compare versions in a cell, whose environment need not have the packaging library."""

import re


def release_of(version: str) -> tuple[int, ...]:
    """The first three numbers, as (0, 7, 2) of 0.7.2.post1."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])
