"""The rates as an SVG bar chart. Each is a share of its own run's baseline, so machines can be compared."""

from html import escape

from benchmarks import summary
from benchmarks.figures import Results, number

WIDTH, LEFT, SCALE, ROW = 900, 380, 320, 24
COLOURS = {"defaults": "#2a78d6", "tuned": "#1b9e77", "Fission": "#8c8c8c"}
PEERS = "nginx", "uvicorn", "gunicorn"
# Fission v1.27 on the harness's kind of cluster, as shares of nginx. docs/reference/performance.md gives the method.
FISSION = {"defaults": ("Fission: A handler, 50 connections", 0.04), "tuned": ("Fission, tuned: 20 connections", 0.16)}


def draw(results: Results) -> str:
    bars = []
    for group, (fission, share) in FISSION.items():
        for target, figure in summary.headlines(results, group):
            if figure.ratio and figure.baseline and figure.baseline.name in PEERS:
                label = f"{target}{', tuned' * (group == 'tuned')}: {figure.name.replace('`', '')}"
                value = f"{figure.ratio:.2f} of {figure.baseline.name} ({number(figure.median)}/s)"
                bars.append((label, figure.ratio, value, COLOURS[group]))
        bars.append((fission, share, f"{share:.2f} of nginx", COLOURS["Fission"]))
    bottom, most = 44 + ROW * len(bars), max(1, *(bar[1] for bar in bars))
    title = "Calls a second, as a share of a plain server in the same run"
    shapes = [
        f'<rect width="{WIDTH}" height="{bottom + 30}" fill="#fff"/>',
        f'<text x="16" y="24" font-weight="bold">{title}</text>',
    ]
    for tick in (0, 0.25, 0.5, 0.75, 1):
        x = LEFT + round(SCALE * tick / most)
        shapes.append(f'<path d="M{x} 38V{bottom}" stroke="#ddd"/>')
        shapes.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{tick:g}</text>')
    for row, (label, share, value, colour) in enumerate(bars):
        y, length = 44 + ROW * row, round(SCALE * share / most)
        shapes.append(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>')
        shapes.append(f'<rect x="{LEFT}" y="{y}" width="{length}" height="17" fill="{colour}"/>')
        shapes.append(f'<text x="{LEFT + length + 6}" y="{y + 13}">{value}</text>')
    size = f'width="{WIDTH}" height="{bottom + 30}" font-family="sans-serif" font-size="13" fill="#222"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}><title>{title}</title>', *shapes, "</svg>\n"])
