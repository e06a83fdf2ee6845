"""Reading the words, boxes and arrows of a plot."""

from itertools import combinations

from matplotlib.text import Text

from agentlab.views.graph.diagram import diagram_of


def texts(ax):
    return [each for each in ax.findobj(Text) if each.get_visible() and each.get_text()]


def words(ax):
    return " ".join(each.get_text() for each in texts(ax))


def links(result):
    return {(each.source.name, each.target.name): each for each in diagram_of(result.record).links}


def label_boxes(ax):
    """Each label's extent as really drawn, after checking that none leaves the figure or covers another."""
    ax.figure.draw_without_rendering()
    low, high = ax.get_xlim()
    unused = [tick.label1 for tick in ax.xaxis.majorTicks if not low <= tick.get_loc() <= high]
    shown = [each for each in (texts(ax) if ax.axison else ax.texts) if each not in unused]
    boxes = [(each.get_text(), each.get_window_extent()) for each in shown]
    page = ax.figure.bbox.padded(1)
    for text, box in boxes:
        assert page.count_contains(box.corners()) == 4, text
    # A line's box includes its leading, which neighbours may share.
    boxes = [(text, box.expanded(1, 0.7)) for text, box in boxes]
    assert [(a, b) for (a, one), (b, other) in combinations(boxes, 2) if one.overlaps(other)] == []
    return boxes
