"""The pieces of HTML that cards, live views and widgets share. All text from a record passes `esc`."""

import html
from collections.abc import Iterable, Sequence

from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import line, printable, shorten, status_word

# Text takes the page's colour and greys are translucent, so any theme of any front end works.
# `.al.al` outweighs JupyterLab's own rules for tables and paragraphs in outputs.
CSS = """
.al.al{--al-line:rgba(128,128,128,.3);--al-wash:rgba(128,128,128,.09);box-sizing:border-box;max-width:62em;
font:var(--jp-content-font-size1,14px)/1.5 var(--jp-content-font-family,system-ui,sans-serif);
color:var(--jp-content-font-color1,inherit);border:1px solid var(--al-line);border-radius:8px;
padding:.7em 1em;margin:2px 0;overflow-wrap:anywhere;white-space:normal;text-align:left;overflow-x:auto}
.al.al>*+*{margin-top:.6em}
.al.al p,.al.al ul,.al.al ol{margin:0 0 .5em}
.al.al p:last-child,.al.al ul:last-child,.al.al ol:last-child{margin-bottom:0}
.al.al pre{margin:.2em 0 .5em;padding:.45em .7em;background:var(--al-wash);border-radius:5px;color:inherit;
white-space:pre-wrap;word-break:normal;font:.88em/1.45 var(--jp-code-font-family,ui-monospace,monospace);
max-height:24em;overflow:auto;overflow-wrap:anywhere}
.al.al pre code{background:none;padding:0;font:inherit}
.al.al blockquote{margin:.3em 0;padding:0 .8em;border-left:3px solid var(--al-line)}
.al.al table{border-collapse:collapse;table-layout:auto;margin:.3em 0;font-size:.93em;color:inherit;border:0}
.al.al table tr,.al.al table tbody tr:nth-child(n){background:none}
.al.al th,.al.al td{padding:.2em 1.1em .2em 0;text-align:left;vertical-align:baseline;border:0;
max-width:none;overflow-wrap:break-word}
.al.al th{font-weight:600;border-bottom:1px solid var(--al-line)}
.al.al .al-n{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}
.al.al .al-wide{overflow-wrap:anywhere;min-width:12em}
.al.al td>b{display:inline-block;max-width:18em;vertical-align:top}
.al.al summary{cursor:pointer;display:list-item;padding:.1em 0}
.al.al details>div{margin:.2em 0 .4em 1.1em;overflow-x:auto}
.al b,.al small,.al i,.al .al-fact{unicode-bidi:isolate}
.al .al-words,.al .al-error{unicode-bidi:plaintext}
.al .al-name{font-size:1.12em}
.al .al-dim{opacity:.72;font-size:.92em}
.al .al-fact{margin-right:1em}
.al .al-status{white-space:nowrap}
.al .al-tag{font-style:normal;font-size:.8em;white-space:nowrap;padding:.05em .55em;border-radius:1em;
border:1px solid var(--al-line);background:var(--al-wash)}
.al .al-answer{max-height:32em;overflow:auto}
.al .al-box{border-left:3px solid var(--al-line);padding:.1em 0 .1em .8em}
.al .al-words{max-height:16em;overflow:auto}
.al .al-error,.al .al-words{white-space:pre-wrap}
.al .al-user{background:var(--al-wash);border-radius:6px;padding:.3em .8em}
.al .al-turn>*+*{margin-top:.45em}
.al .al-graph:has(svg){display:block!important;overflow:auto;max-height:48em}
.al .al-file{display:inline-block;margin:0 .6em .3em 0;padding:.2em .5em;border:1px solid var(--al-line);
border-radius:5px;vertical-align:bottom}
.al.al .al-file img{display:block;margin:.3em 0 .1em}
.al.al del,.al.al ins{border-radius:3px;padding:0 .1em}
.al.al del{background:rgba(213,94,0,.22)}
.al.al ins{background:rgba(0,158,115,.25)}
.al .al-graph:has(svg)+.al-untrusted{display:none}
.al .al-bar{display:flex;height:6px;border-radius:3px;overflow:hidden;background:var(--al-line)}
""".replace("\n", "")


def esc(text: object) -> str:
    return html.escape(printable(str(text)))


def brief(text: object, length: int = 60) -> str:
    return html.escape(line(text, length))


def panel(*parts: str) -> str:
    # The two further classes keep MathJax 2 and 3 from typesetting "$5 or $6".
    body = "\n".join(filter(None, parts))
    return f'<style>{CSS}</style>\n<div class="al tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


def div(*parts: str, kind: str = "") -> str:
    body = " ".join(filter(None, parts))
    return body and (f'<div class="al-{kind}">{body}</div>' if kind else f"<div>{body}</div>")


def box(status: str, *parts: str) -> str:
    return f'<div class="al-box" style="border-color:{STYLES[status].colour}">{"".join(parts)}</div>'


def dim(*parts: str) -> str:
    body = " · ".join(filter(None, parts))
    return body and f'<small class="al-dim">{body}</small>'


def mark(status: str, title: str = "") -> str:
    style = STYLES[status]
    return f'<b style="color:{style.colour}" title="{esc(title or style.label)}">{esc(style.mark)}</b>'


def badge(status: str) -> str:
    return f'<span class="al-status">{mark(status)} {status_word(status)}</span>'


def chips(tags: Iterable[str]) -> str:
    return " ".join(f'<i class="al-tag">{esc(tag)}</i>' for tag in tags)


def pre(text: str, length: int) -> str:
    return f'<pre dir="auto">\n{esc(shorten(text, length))}</pre>'  # HTML drops one leading newline


def fold(summary: str, body: str, *, unfolded: bool = False) -> str:
    return body and f"<details{' open' * unfolded}><summary>{summary}</summary><div>{body}</div></details>"


def table(rows: Iterable[Sequence[str]], columns: str, head: Sequence[str] = ()) -> str:
    """`columns` has a letter for each: "t" for text, "n" for a number, "w" for text that may break anywhere."""
    left = ' style="text-align:left"'  # inline, to outlast the style sheet in a notebook that is not trusted
    classes = [{"t": left, "n": ' class="al-n"', "w": f' class="al-wide"{left}'}[each] for each in columns]

    def row(cells: Sequence[str], tag: str) -> str:
        pairs = zip(classes, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{kind}>{cell}</{tag}>" for kind, cell in pairs) + "</tr>"

    body = "\n".join(row(cells, "td") for cells in rows)
    return body and f"<table>{row(head, 'th') if head else ''}{body}</table>"


def picture(svg: str) -> str:
    """Hidden until the style sheet shows it: a sanitiser that drops both would leave the labels as a jumble."""
    note = div(dim("The graph shows once you trust this notebook or run this cell."), kind="untrusted")
    return f'<div class="al-graph" hidden style="display:none">{svg}</div>{note}'


def size(markup: str) -> int:
    return len(markup.encode())


def fitting(pieces: Iterable[str], room: int) -> list[str]:
    """As many of the pieces as fit into `room` bytes."""
    kept = []
    for piece in pieces:
        room -= size(piece)
        if room < 0:
            break
        kept.append(piece)
    return kept
