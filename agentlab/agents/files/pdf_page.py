"""What is printed on a PDF's page: its text, where that stands, and whether it is all there is to read."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

Matrix = tuple[float, ...]

_IDENTITY = (1.0, 0.0, 0.0, 1.0, 0.0, 0.0)
_STAMP = 40  # characters: a scanner's watermark or a page number, and no content
_HEADERS = 400  # characters: more than a page's header and footer hold
_MARGIN = 0.1  # of the page's width or height
_LOGO, _SCAN = 0.1, 0.4  # shares of the page: the most that a logo covers, and the least that a scan does
_DRAWING = 2000  # bytes of drawing commands: more than a blank page's background
_OUTLINES = 2000  # curves: more than a logo has, and as many as a few lines of outlined letters
_INVISIBLE = 3  # the rendering mode of the text that OCR lays over a scan
_SAME_LINE, _LINE_ABOVE = 3, 16  # points

# Control codes, private use, and the mark for an unknown character.
_NO_LETTERS = "\0-\x08\x0b\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd\U000f0000-\U0010ffff"
_NO_WORD = re.compile(f"([{_NO_LETTERS}])(?!\\1)[{_NO_LETTERS}]")
_LIGATURE = re.compile("[\uf001\uf002](?=[a-z])|(?<=[a-z])[\uf001\uf002]")  # as older fonts number them
_SYMBOL_FONT = re.compile("symbol|dings|dingbat|awesome|icon|math|cmex|cmsy|msam|msbm|[tp]xex", re.IGNORECASE)


def lookup(holder: Any, *keys: Any) -> Any:
    """The value at a path of keys, with references followed. None where there is none."""
    for key in keys:
        holder = holder[key] if isinstance(holder, dict) and key in holder else None
    kind = type(holder).__name__
    return None if kind == "NullObject" else holder.value if kind == "BooleanObject" else holder


class _Piece(NamedTuple):
    x: float
    y: float
    text: str
    is_slanted: bool  # as a watermark is


class Printed:
    """Reads a page once, and watches what is drawn meanwhile."""

    def __init__(self, page: Any) -> None:
        self._page = page
        self._pieces: list[_Piece] = []
        self._fonts: dict[int, Any] = {}
        self._by_font: defaultdict[int, list[str]] = defaultdict(list)
        # pypdf gives a group's content in the group's own coordinates, so each has its resources and matrix here.
        self._groups: list[tuple[Any, Matrix]] = [(lookup(page, "/Resources"), _IDENTITY)]
        self._pictured, self._curves, self._has_ocr = 0.0, 0, False
        self._is_entering = False  # a group: text that is reported now was drawn before it
        self.text: str = page.extract_text(
            visitor_operand_before=self._before, visitor_operand_after=self._after, visitor_text=self._on_text
        ).strip()
        self.text = _LIGATURE.sub(lambda found: "fi" if found[0] == "\uf001" else "fl", self.text)

    def _before(self, operator: bytes, operands: Any, matrix: Matrix, _: Matrix) -> None:
        if operator == b"c":
            self._curves += 1
        elif operator == b"Tr":
            self._has_ocr |= list(operands) == [_INVISIBLE]
        elif operator in (b"Do", b"INLINE IMAGE"):
            resources, outer = self._groups[-1]
            placed = _times(matrix, outer)
            drawn = lookup(resources, "/XObject", *operands[:1]) if operator == b"Do" else None
            if operator != b"Do" or lookup(drawn, "/Subtype") == "/Image":
                self._pictured += abs(placed[0] * placed[3] - placed[1] * placed[2])
            if operator == b"Do":
                own = tuple(float(each.get_object()) for each in lookup(drawn, "/Matrix") or ()) or _IDENTITY
                self._groups.append((lookup(drawn, "/Resources") or resources, _times(own, placed)))
                self._is_entering = True
                return
        self._is_entering = False

    def _after(self, operator: bytes, *_: Any) -> None:
        if operator == b"Do":
            self._groups.pop()
            self._is_entering = False

    def _on_text(self, text: str, matrix: Matrix, text_matrix: Matrix, font: Any, _: float) -> None:
        if text.strip():
            outer = self._groups[-2 if self._is_entering else -1][1]
            a, b, _, _, x, y = _times(_times(text_matrix, matrix), outer)
            self._pieces.append(_Piece(x, y, text.strip(), min(abs(a), abs(b)) > max(abs(a), abs(b)) / 4))
            self._fonts[id(font)] = font
            self._by_font[id(font)].append(text)

    @property
    def is_picture(self) -> bool:
        """Whether what it has to say is in a picture: a scan, a chart, or letters that became outlines."""
        if len(self.text) >= _HEADERS or (self._has_ocr and self.text):
            return False
        box = self._page.cropbox
        left, right = sorted(map(float, (box.left, box.right)))
        bottom, top = sorted(map(float, (box.bottom, box.top)))
        width, height = right - left or 1, top - bottom or 1
        body = sum(
            len(piece.text)
            for piece in self._pieces
            if not piece.is_slanted
            and _MARGIN < (piece.y - bottom) / height < 1 - _MARGIN
            and _MARGIN / 2 < (piece.x - left) / width < 1 - _MARGIN / 2
        )
        covered = self._pictured / (width * height)
        if body < _STAMP and (covered >= _SCAN or self._curves > _OUTLINES):
            return True
        if len(self.text) < _STAMP and covered > _LOGO:
            return True
        content = None if self.text else self._page.get_contents()
        return content is not None and len(content.get_data()) > _DRAWING

    @property
    def has_figure(self) -> bool:
        """Whether a picture that is more than a logo stands beside the text. OCR has put a scan's into the text."""
        box = self._page.cropbox
        covered = self._pictured / (abs(float(box.width * box.height)) or 1)
        return not self._has_ocr and (covered > _LOGO or self._curves > _OUTLINES)

    @property
    def is_garbled(self) -> bool:
        if (self.text.count("\0") + self.text.count("\ufffd")) * 3 > len(self.text):
            return True
        return any(_is_garbled(self._fonts[key], "".join(texts)) for key, texts in self._by_font.items())

    def lines(self, bottom: float, top: float) -> str:
        """Says which lines a mark is on. Where a word stands within a line is not known."""
        text = " ".join(piece.text for piece in self._pieces if bottom - _SAME_LINE <= piece.y <= top)
        return f'in "{text}"' if text else ""

    def around(self, left: float, bottom: float, top: float) -> str:
        """Says where a box stands among the printed words, which is often all that tells what it is for."""
        line = sorted(piece for piece in self._pieces if bottom - _SAME_LINE <= piece.y <= top)
        if line:
            before = " ".join(piece.text for piece in line if piece.x < left - _SAME_LINE)
            after = " ".join(piece.text for piece in line if piece.x >= left - _SAME_LINE)
            sides = [f'after "{_short(before, -1)}"'] * bool(before) + [f'before "{_short(after)}"'] * bool(
                after
            )
            return " and ".join(sides)
        above = [piece for piece in self._pieces if top < piece.y <= top + _LINE_ABOVE]
        return f'below "{_short(min(above, key=lambda piece: abs(piece.x - left)).text)}"' if above else ""


def _short(text: str, direction: int = 1) -> str:
    """Its first words, or with -1 its last."""
    return " ".join(text.split()[::direction][:12][::direction])


def _is_garbled(font: Any, text: str) -> bool:
    """Whether these are the numbers or names of a font's shapes, and not letters. Lone symbols do no harm."""
    shapes = "".join(dict.fromkeys("".join(text.split())))
    if len(shapes) < 2 or _SYMBOL_FONT.search(str(lookup(font, "/BaseFont"))):
        return False
    if len(_NO_WORD.findall(text)) * 20 > len(text):
        return True
    if isinstance(lookup(font, "/ToUnicode"), dict):
        return False
    # pypdf writes out the name of a shape that it does not know.
    names = {name for name in lookup(font, "/Encoding", "/Differences") or () if isinstance(name, str)}
    named = [name for name in re.findall(r"/[^/\s]+", text) if name in names]
    return (
        lookup(font, "/Encoding") in ("/Identity-H", "/Identity-V")
        or (len(set(named)) > 1 and sum(map(len, named)) * 2 > len(text))
        or shapes.startswith('!"#$')  # numbered in the order of their first use
    )


def _times(first: Matrix, second: Matrix) -> Matrix:
    a, b, c, d, x, y = first
    e, f, g, h, u, v = second
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h, x * e + y * g + u, x * f + y * h + v
