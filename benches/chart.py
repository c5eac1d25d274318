"""Draws the speed-ups as an SVG bar chart on a logarithmic scale."""

import math
from html import escape

_ROW, _LABELS, _DECADE, _TOP = 28, 330, 130, 44


def draw(title: str, bars: list[tuple[str, str, float]]) -> str:
    """Each bar is a job, its peer, and how many times faster reaper was."""
    decades = math.ceil(math.log10(max(10, *(ratio for _, _, ratio in bars))))
    width, bottom = _LABELS + decades * _DECADE + 90, _TOP + _ROW * len(bars)
    parts = [f'<rect width="{width}" height="{bottom + 30}" fill="#fff"/>']
    parts.append(f'<text x="12" y="24" font-size="15" font-weight="bold">{escape(title)}</text>')
    for power in range(decades + 1):
        x = _LABELS + power * _DECADE
        parts.append(f'<path d="M{x} {_TOP - 4}V{bottom}" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle" fill="#666">{10**power}x</text>')
    for at, (job, peer, ratio) in enumerate(bars):
        y, length = _TOP + at * _ROW, max(1, round(math.log10(ratio) * _DECADE))
        parts.append(
            f'<text x="{_LABELS - 8}" y="{y + 16}" text-anchor="end">{escape(job.replace("`", ""))}</text>'
        )
        parts.append(f'<rect x="{_LABELS}" y="{y + 3}" width="{length}" height="18" fill="#2b6cb0"/>')
        label = f'<tspan font-weight="bold">{ratio:.{0 if ratio >= 10 else 1}f}x</tspan> {escape(peer)}'
        parts.append(f'<text x="{_LABELS + length + 6}" y="{y + 16}">{label}</text>')
    size = f'viewBox="0 0 {width} {bottom + 30}" width="{width}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
