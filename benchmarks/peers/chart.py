"""The drain rates as a bar chart, in colours that read on a light and on a dark page."""

from pathlib import Path

PATH = Path("reports/drain.svg")
TITLES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "redis": "Redis", "pgqueuer": "PgQueuer"}
ROW, LEFT, BARS = 24, 130, 480


def save(drains):
    longest = max(rate for rates in drains.values() for rate in rates.values())
    shapes, y = ['<text y="16" font-weight="bold">No-op jobs drained per second</text>'], 16
    for kind, rates in drains.items():
        y += ROW + 10
        shapes.append(f'<text y="{y}" font-weight="bold">{TITLES[kind]}</text>')
        for name, rate in sorted(rates.items(), key=lambda item: -item[1]):
            y += ROW
            width, colour = BARS * rate / longest, "#8b5cf6" if name == "treadle" else "#9ca3af"
            shapes += [
                f'<text x="12" y="{y}">{TITLES.get(name, name.title())}</text>',
                f'<rect x="{LEFT}" y="{y - 13}" width="{width:.0f}" height="16" rx="2" fill="{colour}"/>',
                f'<text x="{LEFT + width + 8:.0f}" y="{y}">{round(rate, -2 if rate >= 1000 else -1):,.0f}</text>',
            ]
    size = f'width="{LEFT + BARS + 70}" height="{y + 12}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#7c818c">'
    PATH.parent.mkdir(exist_ok=True)
    PATH.write_text("\n".join([head, *shapes, "</svg>\n"]))
    return PATH
