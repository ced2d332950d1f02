"""The plot of recall against budget, as SVG."""

import math

WIDTH, HEIGHT = 640, 380
LEFT, RIGHT, TOP, BOTTOM = 60, 610, 70, 320


def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def height(percent: float) -> float:
    return BOTTOM - (BOTTOM - TOP) * percent / 100


def series(xs: list[float], percents: list[float], colour: str, radius: int) -> list[str]:
    points = [(x, height(percent)) for x, percent in zip(xs, percents)]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    dots = [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{colour}"/>' for x, y in points]
    return [f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{radius - 2}"/>', *dots]


def recall(title: str, budgets: list[float], found: list[float], confirmed: list[float]) -> str:
    """`budgets` rise, and go on a logarithmic axis. The other lists are percentages."""
    span = math.log(budgets[-1] / budgets[0]) or 1
    xs = [LEFT + 20 + (RIGHT - LEFT - 40) * math.log(budget / budgets[0]) / span for budget in budgets]
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"',
        '  font-family="sans-serif" font-size="14">',
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        label(LEFT, 28, title, "start"),
        label((LEFT + RIGHT) / 2, BOTTOM + 46, "budget, as a share of the target's CPU time"),
        *(label(x, BOTTOM + 22, f"{budget:g}%") for x, budget in zip(xs, budgets)),
    ]
    for percent in range(0, 101, 25):
        parts.append(f'<path d="M{LEFT} {height(percent)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(label(LEFT - 8, height(percent) + 5, f"{percent}%", "end"))
    # The lines differ in width, so that both show where they coincide.
    lines = [("found", found, "#0072b2", 6, 0), ("confirmed", confirmed, "#d55e00", 4, 80)]
    for name, percents, colour, radius, x in lines:
        parts += [*series(xs, percents, colour, radius), label(LEFT + x, 50, f"&#9679; {name}", "start", colour)]
    return "\n".join([*parts, "</svg>\n"])
