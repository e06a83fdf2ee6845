"""A PDF's page arrives with all that a reader sees written on it, or is refused."""

import pytest
from documents import HELVETICA, stream, written_pdf

from agentlab import File


def line(text, x=72, y=700):
    return f"BT/H 12 Tf {x} {y} Td({text})Tj ET "


def added(*notes, page=None, **parts):
    text = File(written_pdf(page or line("Amount:"), notes=notes, **parts)).text
    return text.partition("\n\n")[2]


ENTRIES = {
    "text": ("/FT/Tx/T(amount)/V(417.50)", 'Field "amount"', "417.50"),
    "tooltip": ("/FT/Tx/T(f1_01)/TU(Sum)/V<FEFF0035002020AC>", 'Field "Sum"', "5 €"),
    "lines": (r"/FT/Tx/T(to)/V(One\rTwo)", 'Field "to"', "One\nTwo"),
    "inherited": ("/Parent<</FT/Tx/T(net)/V(12)/Parent<</T(pay)>>>>", 'Field "pay.net"', "12"),
    "drop-down": ("/FT/Ch/T(to)/Opt[(Oslo)(Porto)]/V(Porto)", 'Field "to"', "Porto"),
    "coded list": ("/FT/Ch/T(to)/Opt[[(1)(Oslo)][(2)(Porto)]]/V[(1)(2)]", 'Field "to"', "Oslo, Porto"),
    "tick": ("/FT/Btn/T(paid)/V/Yes/AS/Yes", 'Field "paid"', "ticked"),
    "tick by value": ("/FT/Btn/T(paid)/V/Yes", 'Field "paid"', "ticked"),
    "radio": ("/AS/1/Parent<</FT/Btn/Ff 32768/T(by)/V/1/Opt[(air)(sea)]>>", 'Field "by"', "ticked (sea)"),
    "signature": ("/FT/Sig/T(clerk)/V<</Type/Sig>>", 'Field "clerk"', "signed"),
    "password": ("/FT/Tx/Ff 8192/T(pin)/V(1234)", 'Field "pin"', "(a password)"),
    "typed": ("/Subtype/FreeText/Contents(Blue suitcase)", "Typed onto the page", "Blue suitcase"),
    "rich": ("/Subtype/FreeText/RC(<p>A <b>&amp;</b> B</p>)", "Typed onto the page", "A & B"),
    "appearance": ("/Subtype/FreeText/AP<</N 7 0 R>>", "Typed onto the page", "Drawn"),
    "comment": ("/Subtype/Text/Contents(Too high)", "Comment", "Too high"),
    "stamp": ("/Subtype/Stamp/Name/NotApproved", "Stamp", "NotApproved"),
}
APPEARANCE = stream(line("Drawn"), "/Subtype/Form/BBox[0 0 9 9]/Resources<</Font<</H 3 0 R>>>>")


@pytest.mark.parametrize("kind", ENTRIES)
def test_an_entry_is_sent_with_its_place(kind):
    note, what, said = ENTRIES[kind]
    note = note if "/Subtype" in note else f"/Subtype/Widget{note}"
    assert added(note, more=[APPEARANCE]) == f'[{what}, after "Amount:": {said}]'


def test_boxes_without_telling_names_are_told_apart_by_their_labels():
    boxes = [
        f"/Subtype/Widget/FT/Btn/T(c{x})/AS/{state}/Rect[{x} 698 {x + 10} 708]"
        for x, state in [(200, "Yes"), (100, "Off")]
    ]
    assert added(*boxes, page=line("Single", 115) + line("Married", 215)).splitlines() == [
        '[Field "c100", before "Single Married": not ticked]',
        '[Field "c200", after "Single" and before "Married": ticked]',
    ]


def test_a_line_that_was_struck_out_is_named():
    note = "/Subtype/StrikeOut/Rect[72 697 200 710]/QuadPoints[72 710 200 710 72 697 200 697]"
    assert added(note, page=line("Pets are allowed.") + line("Rent is due.", y=680)) == (
        '[Struck out, in "Pets are allowed."]'
    )


def test_a_blank_form_links_and_hidden_fields_add_nothing():
    assert not added(
        "/Subtype/Widget/FT/Tx/T(amount)",
        "/Subtype/Widget/FT/Btn/T(paid)/AS/Off",
        "/Subtype/Widget/FT/Btn/Ff 65536/T(print)",
        "/Subtype/Widget/F 2/FT/Tx/T(internal)/V(7)",
        "/Subtype/Link/Contents(Home)",
    )


@pytest.mark.parametrize(
    ("catalog", "cause"), [("/AcroForm<</XFA 6 0 R/Fields[]>>", "XFA form"), ("/Collection<<>>", "portfolio")]
)
def test_a_page_that_only_asks_for_another_viewer_is_refused(catalog, cause):
    with pytest.raises(ValueError, match=cause):
        File(written_pdf(line("Please wait..."), catalog=catalog))


RENT = "The rent is 950 euros a month, and is due on the first day."
LETTERS = list(dict.fromkeys(RENT))
GLYPHS = "".join(f"{ord(each) - 29:04X}" for each in RENT)  # as in Arial
COMPOSITE = (
    "<</Type/Font/Subtype/Type0/BaseFont/ABCDEF+Arial/Encoding/Identity-H{}/DescendantFonts"
    "[<</Type/Font/Subtype/CIDFontType2/BaseFont/ABCDEF+Arial/DW 600>>]>>"
)
MAPPED = COMPOSITE.format("/ToUnicode 7 0 R")
SUBSET = "<</Type/Font/Subtype/TrueType/BaseFont/ABCDEF+Serif{}>>"
NAMES = "".join(f"/g{number}" for number in range(40, 80))


def numbered(first):
    return "".join(f"{LETTERS.index(each) + first:02X}" for each in RENT)


def in_font(codes, font, first="E001", before=()):
    to_unicode = stream(
        "begincmap\n1 begincodespacerange\n<0000> <FFFF>\nendcodespacerange\n"
        f"1 beginbfrange\n<0001> <007F> <{first}>\nendbfrange\nendcmap"
    )
    page = line("A heading in a sound font. " * 20, y=720) + f"BT/F 12 Tf 72 700 Td<{codes}>Tj ET"
    return written_pdf(*before, page, font=font, more=[to_unicode])


GARBLED = {
    "glyph numbers": (GLYPHS, COMPOSITE.format("")),
    "one word": (GLYPHS[:12], COMPOSITE.format("")),
    "glyph names": (numbered(1), SUBSET.format(f"/Encoding<</Differences[1{NAMES}]>>")),
    "private use": (GLYPHS, MAPPED),
    "subset from 1": (numbered(1), SUBSET.format("")),
    "subset from 33": (numbered(33), SUBSET.format("")),
}


@pytest.mark.parametrize("kind", GARBLED)
def test_a_font_that_hides_its_text_is_refused(kind):
    data = in_font(*GARBLED[kind], before=[line("Sound")])
    with pytest.raises(ValueError, match=r"font .* gibberish: 2\. Run OCR"):
        File(data)
    assert File(data, skip_scans=True).text == "Sound\n\n(The text of this page cannot be read.)"


def test_a_mapped_font_and_lone_symbols_are_read():
    assert File(in_font(GLYPHS, MAPPED, first="001E")).text.endswith(RENT)
    assert File(in_font("0001", MAPPED, first="F001")).text.endswith("\uf001")
    assert "A heading" in File(in_font("0001" * 3, MAPPED)).text
    assert "A heading" in File(in_font(GLYPHS, MAPPED.replace("Arial", "Wingdings"))).text
    assert File(in_font(b"/usr/bin/env".hex(), HELVETICA)).text.endswith("/usr/bin/env")


def test_a_ligature_in_private_use_is_spelled_out():
    font = SUBSET.format("/Encoding/WinAnsiEncoding/ToUnicode 7 0 R")
    to_unicode = stream("begincmap\n1 beginbfchar\n<01> <F001>\nendbfchar\nendcmap")
    assert File(written_pdf("BT/F 12 Tf<016E65>Tj ET", font=font, more=[to_unicode])).text == "fine"


PROSE = line("Expense claim of the finance office. Name of claimant: Amount:")
SCAN, LOGO = "q 612 0 0 792 0 0 cm/I Do Q ", "q 60 0 0 40 20 740 cm/I Do Q "
HEADER = line("Case 1:24-cv-01234 Document 7 Filed 03/05/24 Page 1 of 2", y=760)
LONG_STAMP = "(This copy is for personal use only, and not for sale)Tj ET "
SCANS = {
    "under a header": SCAN + HEADER,
    "with a footer too": HEADER + SCAN + line("DocuSign Envelope ID: 0A1B2C3D-1111-2222-3333-4444", y=20),
    "in a group": HEADER + "/G Do",
    "inline": HEADER + "q 612 0 0 792 0 0 cm BI/W 1/H 1/CS/G/BPC 8 ID A EI Q",
    "in strips": HEADER + "".join(f"q 612 0 0 72 0 {72 * n} cm/I Do Q " for n in range(11)),
    "turned": HEADER + "q 0 792 -612 0 612 0 cm/I Do Q",
    "stamped along the edge": f"{SCAN}BT/H 9 Tf 0 1 -1 0 20 200 Tm{LONG_STAMP}",
    "watermarked": f"{SCAN}BT/H 20 Tf .7 .7 -.7 .7 100 200 Tm{LONG_STAMP}",
    "a receipt": line("Receipt") + "q 250 0 0 400 72 200 cm/I Do Q",
    "outlines": HEADER + "0 0 m 1 1 2 2 3 3 c f\n" * 2500,
}


@pytest.mark.parametrize("kind", SCANS)
def test_a_scan_is_refused_whatever_is_printed_around_it(kind):
    with pytest.raises(ValueError, match="probably scanned"):
        File(written_pdf(SCANS[kind], SCANS[kind]))
    with pytest.raises(ValueError, match="would not see: 2"):
        File(written_pdf(PROSE, SCANS[kind]))


@pytest.mark.parametrize(
    "page",
    [
        line("Part II"),
        LOGO + line("Part II"),
        "q .05 0 0 .05 0 0 cm/G Do Q " + line("Part II"),
        SCAN + "3 Tr " + line("Part II", y=760),
        SCAN + PROSE + line("Part II", y=600),
    ],
    ids=["no picture drawn", "a logo", "a logo in a group", "a scan after OCR", "text on a background"],
)
def test_a_page_whose_words_are_text_is_no_scan(page):
    assert "Part II" in File(written_pdf(PROSE + LOGO, page)).pages[1].text


def test_a_model_is_told_of_a_figure_that_it_does_not_see():
    figure = "q 400 0 0 300 72 200 cm/I Do Q "
    pages = File(written_pdf(PROSE + figure, PROSE + LOGO, SCAN + "3 Tr " + PROSE)).pages
    assert ["picture, which is not shown" in page.text for page in pages] == [True, False, False]
