"""The learning curve as inline SVG, which needs no plotting library."""

import numpy as np

from dynfew.base.storage import Json

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 520, 15, 275
_LINES = {"accuracy": ("accuracy", "#0969da", -4), "automatic": ("sure", "#116329", 12)}


def curve_svg(points: list[Json]) -> str:
    """The examples are on a log scale, so each doubling is one step."""
    steps = np.log2([point["examples"] for point in points])
    xs = np.interp(steps, [steps[0] - 0.2, steps[-1] + 0.2], [_LEFT, _RIGHT]).round()
    parts = [_text((_LEFT + _RIGHT) / 2, _BOTTOM + 42, "Examples a class, on average")]
    for share in np.linspace(0, 1, 6):
        parts.append(f'<path d="M{_LEFT} {_y(share)} H{_RIGHT}" stroke="#d8dee4"/>')
        parts.append(_text(_LEFT - 24, _y(share) + 4, f"{share:.0%}"))
    parts += [_text(x, _BOTTOM + 20, f"{p['examples']:g}") for x, p in zip(xs, points, strict=True)]
    for key, (name, colour, shift) in _LINES.items():
        places = [(x, _y(point[key])) for x, point in zip(xs, points, strict=True)]
        line = " ".join(f"{x},{y}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>' for x, y in places]
        last = f"{name} {points[-1][key]:.0%}"
        parts.append(_text(_RIGHT + 6, places[-1][1] + shift, last, colour, "start"))
    return f'<svg viewBox="0 -5 640 335" style="max-width: 640px">{"".join(parts)}</svg>\n'


def _y(share: float) -> int:
    return round(_BOTTOM + share * (_TOP - _BOTTOM))


def _text(x: float, y: float, text: str, colour: str = "#57606a", anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}">{text}</text>'
