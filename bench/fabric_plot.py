"""Draws bandwidth against message size, as SVG."""

import math
from collections.abc import Mapping
from html import escape

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 56, 690, 44, 356
COLOURS = ["#0b62c4", "#c8500a"]
GRID_STEP = 10  # GB/s


def size_name(exponent: int) -> str:
    return f"{1 << exponent % 10} {['B', 'KiB', 'MiB', 'GiB'][exponent // 10]}"


def text(x: float, y: float, words: str, anchor: str, colour: str = "#222") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def draw(title: str, curves: Mapping[str, Mapping[int, float]]) -> str:
    """Each curve gives one-way times in nanoseconds, by size."""
    points = [point for times in curves.values() for point in times.items()]
    widest = math.ceil(math.log2(max(size for size, _ in points)))
    highest = GRID_STEP * math.ceil(max(size / time for size, time in points) / GRID_STEP)

    def x_of(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log2(size) / widest

    def y_of(rate: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * rate / highest

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, 24, f"Ping-pong bandwidth in GB/s, by message size. {title}.", "start"),
    ]
    for rate in range(0, highest + 1, GRID_STEP):
        parts.append(f'<path d="M{LEFT} {y_of(rate):.0f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y_of(rate) + 4, str(rate), "end"))
    for exponent in range(0, widest + 1, 2):
        parts.append(text(x_of(1 << exponent), BOTTOM + 22, size_name(exponent), "middle"))
    for row, ((name, times), colour) in enumerate(zip(curves.items(), COLOURS)):
        line = " ".join(f"{x_of(at):.0f},{y_of(at / times[at]):.0f}" for at in sorted(times))
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(LEFT + 12, TOP + 22 + 20 * row, name, "start", colour))
    return "\n".join([*parts, "</svg>", ""])
