"""Markdown tables, printed a row at a time so that a long run shows its progress."""


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
