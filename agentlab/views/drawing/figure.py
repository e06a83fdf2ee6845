"""The figure on which agentlab plots when it is given no axes."""

from typing import Any

from matplotlib import colors, figure, pyplot

from agentlab.views import cell_output

# The kernel cannot know the theme, and it may change. So the page turns the picture that follows this
# rule dark while it is dark itself, keeping the hues. The picture stays as it is, for files and GitHub.
_DARKEN = (
    '<style class="al-plot">[data-jp-theme-light="false"] .jp-OutputArea-child:has(.al-plot)+* img'
    "{filter:invert(.933) hue-rotate(180deg)}.jp-OutputArea-child:has(.al-plot){display:none}</style>"
)


class Figure(figure.Figure):
    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """IPython calls this just before it shows the picture, which it still makes in its usual way."""
        is_light = min(colors.to_rgb(self.get_facecolor())) > 0.5
        if is_light and (cell := cell_output.current_cell()):
            cell_output.Slot(cell, _DARKEN)
        return {}


def new_figure(width: float, height: float, **options: Any) -> figure.Figure:
    """The size is in inches."""
    return pyplot.figure(figsize=(width, height), FigureClass=Figure, **options)
