"""The routing graph in matplotlib."""

from matplotlib.axes import Axes

from agentlab.record.calls import Call
from agentlab.record.timing import Schedule
from agentlab.views.drawing.scene_plot import plot_scene
from agentlab.views.graph.scene import graph_scene
from agentlab.views.words.captions import outcome


def plot_graph(root: Call, ax: Axes | None = None) -> Axes:
    scene = graph_scene(root)
    scene.add_heading(root.name, outcome(root, Schedule(root).seconds(root)))
    return plot_scene(scene, ax)
