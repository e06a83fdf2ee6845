"""Both labs in real JupyterLab. The test leaves screenshots in its `tmp_path`."""

import pytest

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

MADE_UP = """from agentlab import *
QuorumLab(trials=200)"""
RECORDED = """async def broken(text): raise ValueError("<img src=x> costs $5 or $6")
members = [Agent("historian", model=Scripted("a")), broken, faulty(str, latency=9, name="slow")]
QuorumLab(at_least(2, *members, timeout=0.3).run("x", raises=False), trials=50)"""
ROUTING = """def choose(messages):
    word = messages[-1]["content"].split()[-1]
    routes = [line[2:] for line in messages[0]["content"].splitlines() if line.startswith("- ")]
    return next((route.partition(":")[0] for route in routes if word in route), "none")
agents = [Agent("billing", "invoices and refunds"), Agent("support", "crashes and passwords")]
RoutingLab(Router(agents, model=Scripted(choose)))"""

SLOW = """import asyncio
async def choose(text):
    await asyncio.sleep(600 if "slow" in text else 0.3)
    return "billing"
slow = Router(agents, classifier=choose)
RoutingLab(slow, "a quick one")"""
REPORT = """async def dawdle(text):
    await asyncio.sleep(1.5)  # long enough for the live view to open
    return "billing"
evaluate_routing(Router(agents, classifier=dawdle), [{"input": "x", "expected": "billing"}])"""
LEARNING = """examples = {"billing": ["I was charged twice"], "support": ["The app crashes"]}
lab = RoutingLab(Router(agents, examples=examples), "Who painted the Last Supper?")
lab"""


def set_slider(lab, label, text):
    readout = lab.locator(".widget-slider", has_text=label).locator(".widget-readout")
    readout.fill(text)
    readout.press("Enter")


def drive_the_made_up_quorum(lab, tmp_path):
    expect(lab).to_contain_text("3 of 5 holds in")
    lab.locator(".widget-slider", has_text="quorum").get_by_role("slider").press("ArrowRight")
    expect(lab).to_contain_text("4 of 5 holds in")
    lab.get_by_role("button", name="Show a lost run").click()
    expect(lab.get_by_label("The members of a sample run")).to_contain_text("of 5 · lost")
    expect(lab.get_by_label("Success rate by quorum")).to_be_visible()
    lab.screenshot(path=tmp_path / "quorum.png")
    set_slider(lab, "error rate", "0.3")
    expect(lab.locator(".widget-slider", has_text="error rate").locator(".widget-readout")).to_have_text(
        "0.3"
    )
    expect(lab).to_contain_text("4 of 5 holds in 100.0%")
    set_slider(lab, "error rate", "30%")
    expect(lab).to_contain_text("error_rate=0.3)")
    set_slider(lab, "shared outage", "100")
    expect(lab).to_contain_text("holds in 0.0%")
    expect(lab).to_contain_text("injected outage")


def drive_the_recorded_quorum(lab, tmp_path):
    expect(lab).to_contain_text("2 of 3 holds in 0.0%")
    expect(lab).to_contain_text("<img src=x>")
    cut_off = (
        "labels => labels.filter(each => each.scrollWidth > each.clientWidth).map(each => each.textContent)"
    )
    assert lab.locator(".widget-label").evaluate_all(cut_off) == []
    set_slider(lab, "quorum", "1")
    expect(lab).to_contain_text("1 of 3 holds in 100.0%")
    lab.get_by_role("button", name="quorum", exact=True).click()
    expect(lab.get_by_label("The members of a sample run")).to_contain_text("cancelled")
    lab.screenshot(path=tmp_path / "recorded.png")


def send(page, lab, text):
    lab.get_by_placeholder("Type a message").select_text()
    page.type(text + "\n")


def drive_the_router(page, lab):
    outcome = lab.locator(".al-outcome")
    send(page, lab, "Where is my parcel")
    expect(outcome).to_contain_text("No description fits")
    send(page, lab, "About my parcel")
    expect(outcome).to_contain_text("Where is my parcel")
    lab.get_by_role("textbox", name="support").select_text()
    page.type("crashes and a lost parcel")
    page.press(lab.get_by_role("button", name="Route"), hold=0.2)
    expect(outcome).to_contain_text("Route: support")
    expect(outcome).to_contain_text("With the new description of support: 1 of 1 earlier message moved")


def stop_a_slow_decision(page, lab):
    outcome, stop = lab.locator(".al-outcome"), lab.get_by_role("button", name="Stop")
    expect(outcome).to_contain_text("Route: billing")
    expect(stop).to_be_disabled()
    send(page, lab, "a slow one")
    expect(outcome).to_contain_text("Deciding on “a slow one”")
    stop.click()
    expect(outcome).to_contain_text("Stopped before it had decided")
    lab.get_by_role("textbox", name="billing").fill("")
    lab.get_by_role("textbox", name="billing").blur()
    expect(lab).to_contain_text("its instructions count: “invoices and refunds”")
    send(page, lab, "another quick one")  # it does not wait for the slow one, which the edit began again
    expect(outcome).to_contain_text("Route: billing")


def teach_the_router(page, lab, tmp_path):
    outcome, add = lab.locator(".al-outcome"), lab.get_by_role("button", name="Add as an example")
    expect(outcome).to_contain_text("No route reached the threshold")
    lab.get_by_role("combobox").select_option("support")
    lab.get_by_placeholder("Type a message").select_text()
    page.type("Who painted the Mona Lisa?")  # and no Enter
    page.press(add, hold=0.2, again_after=0.1)
    expect(outcome).to_contain_text("With the example for support: 1 of 1 earlier message moved")
    expect(outcome).to_contain_text("nobody → support")
    lab.screenshot(path=tmp_path / "taught.png")


def test_the_labs_answer_to_their_controls(notebook, tmp_path):
    # One kernel, since starting it is most of the time.
    page = notebook(MADE_UP, RECORDED, ROUTING, SLOW, LEARNING, REPORT)
    drive_the_made_up_quorum(page.run(0), tmp_path)
    drive_the_recorded_quorum(page.run(1), tmp_path)
    drive_the_router(page, page.widget(2))
    stop_a_slow_decision(page, page.widget(3))
    teach_the_router(page, page.widget(4), tmp_path)
    report = page.run(5)
    expect(report).to_contain_text("1 of 1 routed as expected")
    expect(report.locator(".al")).to_have_count(0)  # the live view left no card above it
    assert not page.foreign
