"""The hive benchmark."""

from .options import Options


def run(options: Options) -> None:
    raise NotImplementedError
