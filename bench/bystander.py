"""What an unwatched process loses while racewatch watches another, mostly idle one."""

from fnmatch import fnmatch

from . import slices, tables
from .options import Options
from .processes import background, build_load


def run(options: Options) -> None:
    bystander = build_load("bystander", options.scratch)
    with background([build_load("idler", options.scratch)]) as idler:
        tables.heading("A bystander's speed while another process is watched", "measure", *slices.HEADINGS)
        for mode, measure in (("syscalls", "system calls"), ("switches", "pipe round trips")):
            if any(fnmatch(mode, pattern) for pattern in options.patterns):
                tables.row(measure, *slices.compare([bystander, mode], idler.pid, options))
