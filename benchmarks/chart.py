"""Draws docs/performance.svg: where the time of a warm follow-up goes."""

from tests.support.environment import ROOT

PARTS = {"DSH": "#8c959f", "Ally": "#0969da", "The CLI": "#d4a72c"}
LEFT, WIDTH, ROW = 110, 430, 30


def draw(bars):
    """`bars` maps each harness to its seconds in each of PARTS."""

    def text(x, y, words):
        return f'<text x="{x:.0f}" y="{y}">{words}</text>'

    def box(x, y, width, colour, height=20):
        return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'

    scale, height = WIDTH / max(map(sum, bars.values())), 70 + ROW * len(bars)
    shapes = [box(0, 0, 620, "#fff", height), text(10, 22, "Warm follow-up: prompt to provider")]
    for row, (name, parts) in enumerate(bars.items()):
        x, y = LEFT, 36 + row * ROW
        for seconds, colour in zip(parts, PARTS.values(), strict=True):
            shapes.append(box(x, y, seconds * scale, colour))
            x += seconds * scale
        shapes += [text(10, y + 15, name), text(x + 6, y + 15, f"{sum(parts) * 1000:.0f} ms")]
    for column, (name, colour) in enumerate(PARTS.items()):
        x = LEFT + column * 90
        shapes += [box(x, height - 24, 12, colour, 12), text(x + 18, height - 13, name)]
    frame = f'width="620" height="{height}" font-family="sans-serif" font-size="13"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"]
    (ROOT / "docs/performance.svg").write_text("\n".join(lines))
