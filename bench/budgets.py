"""Recall of memory bugs against budget."""

from . import Failure, monitor, plot, programs, tables
from .options import Options
from .scoring import Totals


def run(options: Options) -> None:
    if not options.plot.parent.is_dir():
        raise Failure(f"there is no folder {options.plot.parent} for the plot; create it, or give --plot")
    chosen = programs.choose(options, set(programs.MEMORY_BUGS))
    budgets = sorted(set(options.budgets))
    title = f"Recall within {options.seconds} s on {len(chosen)} programs"
    found, confirmed = [], []
    tables.heading(title, "budget", *Totals.HEADINGS)
    for budget in budgets:
        totals = Totals([monitor.search(program, options, "--budget", f"{budget:g}%") for program in chosen])
        tables.row(f"{budget:g}%", *totals.cells())
        found.append(100 * len(totals.times) / totals.bugs)
        confirmed.append(100 * totals.confirmed / totals.bugs)
    options.plot.write_text(plot.recall(title, budgets, found, confirmed))
