"""Draws speed-ups as an SVG of bars that start at 1."""

import math
from html import escape

WIDTH, ROW, TOP = 640, 24, 36
LEFT, RIGHT = 180, 580  # the bars' extent, which leaves room for a label at either end
WIN, LOSS, INK = "#2a7ab0", "#d0642a", "#24292f"


def draw(speedups: dict[str, float]) -> str:
    """The scale is logarithmic, so twice and half as fast have bars of one length."""
    low, high = min([0.8, *speedups.values()]), max([1.25, *speedups.values()])
    height = TOP + ROW * len(speedups) + 12

    def x(speedup: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * math.log(speedup / low) / math.log(high / low))

    def text(left: int, baseline: int, anchor: str, words: str) -> str:
        return f'<text x="{left}" y="{baseline}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'font-family="sans-serif" font-size="13" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(WIDTH // 2, 22, "middle", "Speed-up over the fastest other engine (log scale)"),
    ]
    for position, (name, speedup) in enumerate(speedups.items()):
        top = TOP + ROW * position
        start, end = sorted((x(1), x(speedup)))
        colour, label, anchor = (
            (WIN, end + 6, "start") if speedup >= 1 else (LOSS, start - 6, "end")
        )
        parts += [
            text(12, top + 16, "start", name),
            f'<rect x="{start}" y="{top + 4}" width="{end - start}" height="16" fill="{colour}"/>',
            text(label, top + 16, anchor, f"{speedup:.2f}"),
        ]
    parts += [f'<path d="M{x(1)} {TOP}V{height - 12}" stroke="{INK}"/>', "</svg>"]
    return "\n".join(parts) + "\n"
