"""Reading a card's HTML and a widget's parts as a user sees them."""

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


def html_of(widget):
    """All the HTML that the kernel has given the browser to show."""

    def pieces(value):
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                yield from pieces(each)
        elif isinstance(value, str) and value.startswith("<"):
            yield value

    names = ("heading", "body", "ended", "under_way", "outcome", "notes")
    state = [getattr(widget, name, "") for name in names]
    if getattr(widget, "selected", None):
        state += [widget.graph["svg"], widget.selected["html"]]
    return "".join(pieces(state))


def act(widget, action, **fields):
    """Send what the browser sends for a click. Gives the error with which it was refused, if any."""
    content = {"id": "test", "action": action, "fields": fields}
    widget.comm.handle_msg({"content": {"data": {"method": "custom", "content": content}}, "buffers": []})
    return widget.handled["error"]
