"""The routing graph in matplotlib."""

from matplotlib.axes import Axes

from agentlab.core.record import Call
from agentlab.views.captions import outcome
from agentlab.views.graph_scene import graph_scene
from agentlab.views.scene_plot import plot_scene
from agentlab.views.schedule import Schedule


def plot_graph(root: Call, ax: Axes | None = None) -> Axes:
    scene = graph_scene(root)
    scene.add_heading(root.name, outcome(root, Schedule(root).seconds(root)))
    return plot_scene(scene, ax)
