"""Counts and examples as they appear in messages."""

from collections.abc import Iterable
from itertools import islice


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def examples(items: Iterable[object], most: int = 3) -> str:
    shown = [str(item) for item in islice(items, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def ran_on(device: str, precision: str) -> str:
    return f"Ran on {device} in {precision}."
