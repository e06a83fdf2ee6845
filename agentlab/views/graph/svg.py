"""The routing graph as inline SVG, for cards and widgets. It takes its text colour from the page."""

from html import escape

from agentlab.record.calls import Call
from agentlab.views.drawing.scene import INK, MARGIN, Scene, Shape, Text
from agentlab.views.graph.scene import graph_scene
from agentlab.views.words.wording import line


def pixels(points: float) -> float:
    return 1.25 * points


def graph_svg(root: Call) -> str:
    """The same run always gives the same text."""
    return scene_svg(graph_scene(root), f"Routing graph of {root.name}")


def scene_svg(scene: Scene, label: str) -> str:
    """It never shrinks, since its smallest text is 10 px. What holds it scrolls instead."""
    width, height = scene.width + 2 * MARGIN, scene.height - scene.top + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" '
        f'aria-label="{escape(line(label, 200))}" '
        f'viewBox="{-MARGIN:g} {scene.top - MARGIN:g} {width:.0f} {height:.0f}" '
        f'width="{pixels(width):.0f}" height="{pixels(height):.0f}" '
        f'style="max-width:none" font-family="system-ui,sans-serif">'
        f'<g fill="none" stroke-linejoin="round">{"".join(dict.fromkeys(map(_shape, scene.shapes)))}</g>'
        f'<g fill="currentColor">{"".join(map(_text, scene.texts))}</g></svg>'
    )


def _number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def _attributes(**values: str | float | None) -> str:
    return "".join(
        f' {name.replace("_", "-")}="{value if isinstance(value, str) else format(value, ".3g")}"'
        for name, value in values.items()
        if value is not None and value != 1
    )


def _shape(shape: Shape) -> str:
    data = "".join(
        ("M" if at == 0 else "L" if len(segment) == 1 else "C")
        + " ".join(_number(value) for point in segment for value in point)
        for at, segment in enumerate(shape.path)
    )
    attributes = _attributes(
        fill=shape.fill,
        fill_opacity=shape.tint,
        stroke=shape.stroke,
        stroke_width=shape.weight,
        stroke_dasharray="4 3" if shape.dashed else None,
        opacity=shape.opacity,
    )
    return f'<path d="{data}"{attributes}/>'


def _text(text: Text) -> str:
    attributes = _attributes(
        font_size=text.size,
        font_weight="600" if text.bold else None,
        text_anchor="middle" if text.centred else None,
        fill=None if text.colour == INK else text.colour,
        opacity=text.opacity,
    )
    # Jupyter's MathJax would read a pair of dollar signs within one text node as a formula.
    body = escape(text.text).replace("$", "<tspan>$</tspan>")
    return f'<text x="{_number(text.x)}" y="{_number(text.y + 0.35 * text.size)}"{attributes}>{body}</text>'
