"""Reading a card's HTML and a widget's parts as a user sees them."""

import ipywidgets
from bs4 import BeautifulSoup

from agentlab.views import text_card

HOSTILE = [
    "<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "[a](javascript:alert(1))",
    "![b](http://example.invalid/a.png)", r"$\frac{$", "[c](data:image/png;base64,AAAA)",
]  # fmt: skip


def soup(html):
    return BeautifulSoup(html if isinstance(html, str) else html._repr_html_(), "html.parser")


def words(html):
    """What is left to read once a sanitiser has dropped the style sheet and the graph."""
    parsed = soup(html)
    for tag in parsed(["style", "svg"]):
        tag.decompose()
    for cell in parsed(["td", "th", "div", "pre", "summary"]):
        cell.append(" ")
    return " ".join(parsed.get_text().split())


def at_a_glance(shown):
    parsed = soup(shown)
    for tag in parsed("details"):
        tag.extract()
    return words(str(parsed))


def plain(shown):
    return text_card(shown.record)


def assert_inert(html):
    html.encode()
    for tag in soup(html)():
        assert tag.name not in ("script", "img", "iframe", "object", "link", "form", "image")
        assert not [name for name in tag.attrs if name.startswith("on") or name == "src"]
        assert tag.get("href", "https://").startswith("https://")


def parts(widget, kind):
    below = [each for child in getattr(widget, "children", ()) for each in parts(child, kind)]
    return [widget] * isinstance(widget, kind) + below


def html_of(widget):
    return "".join(each.value for each in parts(widget, ipywidgets.HTML))


def button(widget, label):
    return next(each for each in parts(widget, ipywidgets.Button) if each.description == label)
