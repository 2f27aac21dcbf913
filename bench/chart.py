"""The bar chart of the performance page."""

from html import escape

WIDTH, LABEL_WIDTH, ROW_HEIGHT, BAR_HEIGHT = 780, 260, 48, 17
FONT = 'font-family="sans-serif" font-size="13"'
COLOURS = {"raftstore": "#1f6f9c", "etcd": "#9aa5ad"}


def bars(rows):
    """Each row is a label, raftstore's figure and etcd's."""
    scale = (WIDTH - LABEL_WIDTH - 130) / max(max(figures) for _, *figures in rows)
    height = len(rows) * ROW_HEIGHT + 16
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>']
    for row, (label, *figures) in enumerate(rows):
        top = 14 + row * ROW_HEIGHT
        parts.append(f'<text x="{LABEL_WIDTH - 10}" y="{top + 22}" text-anchor="end">{escape(label)}</text>')
        for place, ((name, colour), figure) in enumerate(zip(COLOURS.items(), figures, strict=True)):
            y, width = top + place * (BAR_HEIGHT + 1), round(figure * scale)
            parts.append(
                f'<rect x="{LABEL_WIDTH}" y="{y}" width="{width}" height="{BAR_HEIGHT}" fill="{colour}"/>'
            )
            parts.append(f'<text x="{LABEL_WIDTH + width + 6}" y="{y + 13}">{figure:,.0f} {name}</text>')
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {FONT}'
    return "\n".join([f"<svg {frame}>", *parts, "</svg>\n"])
