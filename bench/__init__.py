"""The benchmarks behind the figures in the docs. Run `python3 -m bench --help` from the checkout."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


class Failure(Exception):
    """A measurement could not be taken. The message says why."""
