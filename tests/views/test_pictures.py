import asyncio
import html
import random
import re
import subprocess
import sys
import threading
from itertools import combinations, pairwise
from xml.etree import ElementTree

import numpy
import pytest
from loopback import Answer
from matplotlib import font_manager, pyplot
from matplotlib.path import Path
from picture_runs import HOSTILE, NAMES, PATTERNS, agent, agents, broken, picky, run, tidy
from plots import label_boxes, links, texts, words

import agentlab
from agentlab import Agent, Chain, Debate, MapReduce, MoA, Router, Scripted, at_least, faulty, loop, parallel
from agentlab.core.step import plan
from agentlab.record.timing import Schedule
from agentlab.views.drawing.scene import PAGE
from agentlab.views.graph.diagram import diagram_of
from agentlab.views.graph.scene import diagram_scene, graph_scene
from agentlab.views.graph.svg import graph_svg
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import distinct_lines

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a missing glyph is one
VIEWS = ("plot", "plot_timeline", "plot_quorum")
SVG = "{http://www.w3.org/2000/svg}"


def drawn(ax, role):
    return [each for each in (*ax.patches, *ax.lines) if each.get_label() == f"_{role}"]


def outline(shape):
    points = [point for segment in shape.path for point in segment]
    codes = [Path.LINETO if len(segment) == 1 else Path.CURVE4 for segment in shape.path for _ in segment]
    return Path(points, [Path.MOVETO, *codes[1:]])


def trace(path):
    """Points along a path, close together."""
    return numpy.concatenate([curve(numpy.linspace(0, 1, 40)) for curve, _ in path.iter_bezier()])


def inside(points, low, high):
    return ((points > low) & (points < high)).all(axis=1).any()


def check_layout(root):
    shapes = graph_scene(root).shapes
    nodes, frames = (
        [
            (path.vertices.min(0), path.vertices.max(0))
            for path in (outline(s) for s in shapes if s.role == role)
        ]
        for role in ("node", "frame")
    )
    for (low, high), (other_low, other_high) in combinations(nodes, 2):
        assert (high <= other_low).any() or (other_high <= low).any(), "two nodes overlap"
    for at, (low, high) in enumerate(frames):
        for other_low, other_high in (*frames[at + 1 :], *nodes):
            apart = (high <= other_low).any() or (other_high <= low).any()
            assert apart or ((low < other_low).all() and (other_high < high).all()), "a frame cuts a box"
    wires = [trace(outline(shape)) for shape in shapes if shape.role == "link"]
    assert wires
    points = numpy.concatenate(wires)
    # The margin lets a wire leave from a hexagon's slanted side.
    assert not any(inside(points, low + 0.5, high - (6, 0.5)) for low, high in nodes), "a wire crosses a node"


@pytest.mark.parametrize("name", NAMES)
def test_no_wire_crosses_a_node_and_frames_hold_their_boxes(name):
    check_layout(run(name).record)
    if name in PATTERNS:
        check_layout(plan(PATTERNS[name]()))


@pytest.mark.parametrize("name", ["router", "supervisor", "handoffs", "moa", "reused", "nested", "debate"])
def test_branches_that_part_and_meet_again_do_not_cross(name):
    for root in (run(name).record, plan(PATTERNS[name]())):
        wires = [trace(outline(shape)) for shape in graph_scene(root).shapes if shape.role == "link"]
        for one, other in combinations(wires, 2):
            xs = one[(one[:, 0] > other[0, 0] + 12) & (one[:, 0] < other[-1, 0])]
            above = xs[:, 1] - numpy.interp(xs[:, 0], *other.T)
            assert not ((above > 1).any() and (above < -1).any())


def terse(text):
    return "so"  # an echo would grow exponentially in nested debates


def tangle(rng, depth):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice([terse, agent(rng.choice(["a", "a longer name", "mid"]), 0)])
    parts = [tangle(rng, depth - 1) for _ in range(rng.randint(2, 3))]
    builders = [
        lambda: Chain(parts),
        lambda: parallel(*parts),
        lambda: MoA(
            proposers=[*parts[1:], Agent("x", "X.", model=Scripted(ValueError("no")))], aggregator=parts[0]
        ),
        lambda: Router(dict(enumerate(parts)), classifier=lambda text: 1),
        lambda: loop(Chain(parts), lambda text: False, 2),
        lambda: Debate(parts, terse, rounds=2),
    ]
    return rng.choice(builders)()


@pytest.mark.parametrize("seed", range(12))
def test_layout_holds_for_random_nestings(seed):
    check_layout(Chain([tangle(random.Random(seed), 3)]).run("Why?").record)


@pytest.mark.parametrize("name", ["nested", "names", "hostile", "debate", "map of routers"])
def test_graph_labels_stay_clear_of_each_other_and_of_wires(name):
    ax = run(name).plot()
    boxes = label_boxes(ax)
    points = numpy.concatenate([ax.transData.transform(trace(each.get_path())) for each in drawn(ax, "link")])
    assert [text for text, box in boxes if inside(points, box.min, box.max)] == []
    for node in (each.get_window_extent() for each in drawn(ax, "node")):
        assert all(
            node.contains(*box.min) and node.contains(*box.max) for _, box in boxes if node.overlaps(box)
        )


@pytest.mark.parametrize("view", VIEWS[1:])
@pytest.mark.parametrize("name", ["lost", "names", "hostile", "crowd"])
def test_timeline_and_board_labels_stay_clear(name, view):
    label_boxes(getattr(run(name), view)())


@pytest.mark.parametrize("view", VIEWS)
def test_a_picture_fits_the_axes_that_it_is_given(view):
    figure, (ax, neighbour) = pyplot.subplots(1, 2, figsize=(8, 3))
    assert getattr(run("moa"), view)(ax=ax) is ax
    assert pyplot.get_fignums() == [figure.number]
    assert not any(box.overlaps(neighbour.bbox) for _, box in label_boxes(ax))


def test_an_agent_in_several_layers_still_reads_left_to_right():
    columns = {}
    for each in diagram_scene(diagram_of(run("reused").record), room=9999).texts:
        if each.text in ("Input", "ada", "editor", "Output"):
            columns.setdefault(each.x, []).append(each.text)
    expected = [["Input"], ["ada"], ["editor"], ["ada"], ["ada"] * 3, ["editor"], ["Output"]]
    assert [columns[x] for x in sorted(columns)] == expected


@pytest.mark.parametrize("name", ["chain", "router", "supervisor", "handoffs", "moa", "own", "loop"])
def test_the_picture_has_the_edges_of_the_graph(name):
    pictured = {}
    for (source, target), link in links(run(name)).items():
        if source != "Input" and target != "Output":
            pictured[source, target] = link.taken
            if link.both_ways:
                pictured[target, source] = link.taken
    assert pictured == {(a, b): taken for a, b, taken in run(name).graph.edges(data="taken")}


@pytest.mark.parametrize(("rounds", "note"), [(1, "those before it"), (2, "all the others")])
@pytest.mark.parametrize("size", [3, 5])
def test_debaters_stand_in_a_frame_that_says_who_hears_whom(size, rounds, note):
    names = list("abcde"[:size])
    debate = Debate(agents(*names), agent("judge"), rounds=rounds)
    for root in (debate.run("Why?").record, plan(debate)):
        diagram = diagram_of(root)
        (frame,) = (box for box in diagram.top.children if box.children)
        assert ([box.name for box in frame.children], frame.notes) == (names, [(f"each hears {note}", None)])
        pairs = {(link.source.name, link.target.name) for link in diagram.links}
        assert pairs == {("Input", "a"), *((name, "judge") for name in names), ("judge", "Output")}


def test_a_long_chain_wraps_and_its_wires_still_join_its_links():
    names = [f"proofreader {n}" for n in range(8)]
    root = Chain(agents(*names)).run("Why?").record
    check_layout(root)
    scene = graph_scene(root)
    assert scene.width <= PAGE
    places = [(text.y, text.x) for name in names for text in scene.texts if text.text == name]
    assert places == sorted(places)
    assert len({y for y, _ in places}) > 1
    nodes = [outline(shape).get_extents().padded(6) for shape in scene.shapes if shape.role == "node"]
    wires = [shape.path for shape in scene.shapes if shape.role == "link"]
    for wire, (source, target) in zip(wires, pairwise(nodes), strict=True):
        assert source.contains(*wire[0][0])
        assert target.contains(*wire[-1][-1])


@pytest.mark.parametrize("name", ["cascade", "templates", "framed"])
def test_a_graph_wraps_across_several_wires_and_inside_frames(name):
    for root in (run(name).record, plan(PATTERNS[name]())):
        scene, diagram = graph_scene(root), diagram_of(root)
        assert scene.width <= PAGE < diagram_scene(diagram, room=9999).width
        boxes = [box for box in diagram.top.walk() if not box.children]
        nodes = [outline(shape).get_extents().padded(6) for shape in scene.shapes if shape.role == "node"]

        def at(point, boxes=boxes, nodes=nodes):
            return next(box for box, node in zip(boxes, nodes, strict=True) if node.contains(*point))

        joined = {
            (at(each.path[0][0]), at(each.path[-1][-1])) for each in scene.shapes if each.role == "link"
        }
        assert joined == {(link.source, link.target) for link in diagram.links}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["long", "debate", "twelve", "lost", "names", "nested", "framed"])
def test_a_plot_is_legible_in_a_notebook_900_pixels_wide(name, view):
    ax = getattr(run(name), view)()
    ax.figure.draw_without_rendering()
    pixels_a_point = min(100, 900 / ax.figure.get_figwidth()) / 72
    assert min(each.get_fontsize() for each in (texts(ax) if ax.axison else ax.texts)) * pixels_a_point >= 10


def test_the_graph_says_why_a_pattern_went_on_or_stopped():
    cascade = agentlab.Cascade(
        [agent("cheap", reply="unsure"), *agents("mid", "dear")], lambda text: text == "fine"
    )
    assert re.search("check mid[^\n]*accepted", cascade.run("Why?").to_mermaid())
    refine = agentlab.Refine(*agents("writer", "critic"), until=lambda _: False, max_rounds=2)
    for pattern in (refine, Chain([tidy, refine])):
        assert "max_iterations" in words(pattern.run("Why?").plot())


def test_routes_and_loops_carry_their_counts():
    assert links(run("map of routers"))["desk", "triage"].label == "tech ×8"
    assert links(run("loop"))["fix", "write"].label == "×2"
    assert "stroke-dasharray" in graph_svg(run("router").record)
    assert "stroke-dasharray" not in graph_svg(run("chain").record)


def test_a_lost_quorum_says_who_failed_why_and_how_near_it_came():
    graph, timeline, board = (words(getattr(run("lost"), view)()) for view in VIEWS)
    for text in (graph, timeline, board):
        assert all(part in text for part in ("critic", "503", "timed out", "1 of 3", "needed 2", "scripted"))
    assert "No output" in graph
    assert "quorum lost" in timeline
    assert "1 short" in board


def test_the_board_says_when_there_is_no_quorum():
    assert "Chain has no quorum." in words(run("chain").plot_quorum())


def test_the_board_keeps_the_failures_of_a_crowd():
    assert "odd" in words(run("crowd").plot_quorum())
    many = words(run("map of quorums").plot_quorum())
    assert "item 5" in many
    assert "6 of 20 quorums shown (19 met, 1 lost)" in many


def test_the_timeline_marks_the_timeout_and_the_moment_of_the_quorum():
    result = run("moa")
    ax, rows = result.plot_timeline(), result.transcript.set_index("agent")
    bars, began = drawn(ax, "call"), result.record.start
    rows["start"] -= began
    assert [bar.get_x() for bar in bars] == pytest.approx(list(rows.start), abs=1e-3)
    assert [bar.get_width() for bar in bars] == pytest.approx(list(rows.seconds), abs=result.seconds / 150)
    ends = (rows.start + rows.seconds)[["historian", "engineer"]]
    assert ends.max() - 1e-3 <= drawn(ax, "quorum met")[0].get_xdata()[0] < rows.start["editor"]
    poet = result.record.children[0].children[-1]
    assert drawn(ax, "timeout")[-1].get_xdata()[0] == pytest.approx(
        poet.start - began + poet.queued + 0.3, abs=1e-3
    )


def test_the_timeline_shows_queueing_and_retries(server):
    server.play(Answer(status=429, headers={"retry-after": "0.05"}), Answer("fine", delay=0.05))
    model = server.model()["model"]
    with agentlab.configure(max_concurrency=1):
        result = at_least(2, *(Agent(name, "Answer.", model=model) for name in "abc")).run("Why?")
    ax = result.plot_timeline()
    assert len(drawn(ax, "failed attempt")) == len(drawn(ax, "waiting to retry")) == 1
    waits = [each.get_width() for each in drawn(ax, "queued")]
    assert max(waits) == pytest.approx(result.attempts.queued.max(), abs=result.seconds / 100)
    assert "1 retry (429)" in words(ax)


def test_a_replay_lays_its_recorded_durations_along_the_data_flow(server, tmp_path):
    server.play(Answer("fine", delay=0.05))
    a, b, editor, c, d, last = (Agent(name, f"Be {name}.", **server.model()) for name in "abecdl")
    panel = MoA(proposers=[a, b], aggregator=editor, min_success=2)

    @agentlab.step
    async def own(text):
        merged = await panel.arun(text)
        await asyncio.gather(c.arun(f"{merged}?"), d.arun(f"{merged}!"))
        return await last.arun("Done?")

    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        own.run("Why?")
        replay = own.run("Why?")
    schedule = Schedule(replay.record)
    spans = {call.name: span for call, span in schedule.spans.items()}
    assert spans["a"][0] == spans["b"][0] == 0
    assert spans["e"][0] == max(spans["a"][1], spans["b"][1]) >= 0.05
    assert spans["c"][0] == spans["d"][0] == spans["e"][1]
    assert spans["l"][0] == max(spans["c"][1], spans["d"][1])
    assert drawn(replay.plot_timeline(), "quorum met")[0].get_xdata()[0] == spans["e"][0]
    for text in (*(words(getattr(replay, view)()) for view in VIEWS), replay.to_mermaid()):
        assert "cached" in text


def test_injected_faults_are_shown_as_injected():
    result = at_least(1, tidy, faulty(agent("flaky"), latency=0.01)).run("Why?")
    for text in (*(words(getattr(result, view)()) for view in VIEWS), result.to_mermaid()):
        assert "injected latency" in text


def test_a_run_that_is_still_going_can_be_drawn():
    seen, entered = [], threading.Event()

    async def slow(text):
        seen.append(agentlab.core.frame.current_frame().call.parent)
        entered.set()
        await asyncio.sleep(60)

    handle = at_least(1, slow, slow).start("Why?")
    try:
        assert entered.wait(30)
        running = agentlab.Result(seen[0], 0.0)
        assert all("running" in words(getattr(running, view)()) for view in VIEWS)
        assert Schedule(seen[0]).seconds(seen[0]) > 0
    finally:
        handle.cancel()


def test_a_part_of_a_run_and_a_saved_run_can_be_drawn(tmp_path):
    part = next(call for call in run("nested").record.walk() if call.name == "MoA")
    assert {("Input", "search"), ("merge", "Output")} <= links(agentlab.Result(part, 0.0)).keys()
    run("nested").save(tmp_path / "run.json")
    assert graph_svg(agentlab.load(tmp_path / "run.json").record) == graph_svg(run("nested").record)


@pytest.mark.parametrize("view", VIEWS)
def test_hostile_text_stays_text_in_plots(view):
    with pyplot.rc_context({"text.parse_math": True}):
        ax = getattr(run("hostile"), view)()
        ax.figure.canvas.draw()
    assert r"$\frac{$" in [each.get_text() for each in texts(ax)]


def test_hostile_text_stays_text_in_the_svg():
    svg = ElementTree.fromstring(graph_svg(run("hostile").record).encode())
    assert {each.tag.removeprefix(SVG) for each in svg.iter()} == {"svg", "g", "path", "text", "tspan"}
    assert not [name for each in svg.iter() for name in each.attrib if name.startswith(("on", "href", "id"))]
    assert {HOSTILE[0], HOSTILE[2], HOSTILE[4]} <= {
        "".join(each.itertext()) for each in svg.iter(SVG + "text")
    }


def test_hostile_text_stays_text_in_mermaid():
    text = run("hostile").to_mermaid()
    labels = [label.replace("<br/>", " ") for label in re.findall(r'"([^"]*)"', text)]
    assert not re.search(r"[<>$`%\[\](){}\\\x00-\x1f]", "".join(labels))
    assert not re.search("script|alert|frac", re.sub(r'"[^"]*"', "", text))
    decoded = html.unescape(" ".join(labels).replace("#", "&#"))
    assert all(each in decoded for each in HOSTILE[:5])


@pytest.mark.parametrize("view", VIEWS)
def test_long_namesakes_can_still_be_told_apart(view):
    assert "#2" in words(getattr(at_least(1, *agents(*["a long name " * 9 + "too"] * 2)).run("Why?"), view)())


def test_cjk_names_use_an_installed_font():
    if not any("CJK" in font.name for font in font_manager.fontManager.ttflist):
        pytest.skip("No CJK font is installed.")
    assert "歴史学者" in words(run("names").plot())


def test_the_svg_is_the_same_however_the_timing_fell():
    def svg(*seconds):
        members = [agent(name, wait) for name, wait in zip("ab", seconds, strict=True)]
        return graph_svg(MoA(proposers=[*members, broken("c")], aggregator=tidy).run("Why?").record)

    assert svg(0, 0.03) == svg(0.02, 0)


@pytest.mark.server
def test_the_svg_and_mermaid_need_neither_matplotlib_nor_pandas():
    code = (
        "import sys, agentlab; from agentlab.views.graph.svg import graph_svg\n"
        "result = agentlab.Chain([str]).run(1); graph_svg(result.record); result.to_mermaid()\n"
        "assert not {'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_fan_out_folds_into_one_node_with_counts():
    result = MapReduce(picky, len, min_success=1).run(range(1000))
    ax = result.plot()
    assert len(drawn(ax, "node")) == 4
    assert all(part in words(ax) for part in ("×1,000", "989 ok", "11 failed"))
    strips = {each.get_label(): len(each.get_paths()) for each in result.plot_timeline().collections}
    assert strips == {"_ok": 989, "_failed": 11}


def test_a_list_of_sources_that_many_calls_share_is_read_once():
    class Counted(list):
        reads = 0

        def __iter__(self):
            self.reads += 1
            return super().__iter__()

    result = (MapReduce(agent("first", 0)) >> MapReduce(agent("second", 0))).run(range(30))
    first, second = result.record.children
    shared = Counted(first.children)
    for call in second.children:
        call.sources = shared
    assert result.graph.edges["first", "second"]["count"] == 30 * 30
    assert ("first", "second") in links(result)
    assert shared.reads == 2


def test_a_crowd_folds_but_its_failure_stays_in_view():
    names = [box.name for box in diagram_of(run("crowd").record).top.walk()]
    assert {"odd", "twin", "14 more"} <= set(names)
    assert "twin#2" not in names


@pytest.mark.parametrize("shape", ["wide", "deep", "bushy"])
def test_the_svg_is_bounded(shape):
    def bush(depth):
        return parallel(*(bush(depth - 1) for _ in range(6))) if depth else agent("<&>" * 50, 0)

    pattern = bush(3) if shape == "bushy" else parallel(*agents(*map(str, range(300))))
    for _ in range(60 if shape == "deep" else 0):
        pattern = Chain([tidy, pattern])
    assert len(graph_svg(plan(pattern)).encode()) < 80_000
    check_layout(plan(pattern))


def test_a_failure_shows_even_where_its_pattern_is_folded_away():
    pattern = at_least(1, tidy, broken("deep"))
    for _ in range(12):
        pattern = Chain([pattern])
    assert "1 failed inside" in pattern.run("Why?").to_mermaid()


@pytest.mark.parametrize("seed", range(20))
def test_names_that_differ_still_do_when_they_are_cut(seed):
    rng = random.Random(seed)
    names = {"".join(rng.choices(["provider/a-long-model", "-instruct", "1", "2"], k=4)) for _ in range(8)}
    shown = distinct_lines(names, 24)
    assert len(set(shown)) == len(names)
    assert max(map(len, shown)) < 40


def test_each_status_has_its_own_colour_and_mark():
    assert len({each.colour for each in STYLES.values()}) == len({each.mark for each in STYLES.values()}) == 9
