"""A mentioned think tag cuts nothing, and a table keeps the labels that say something."""

import pandas as pd
import pytest
from helpers import parrot, says


@pytest.mark.parametrize(
    "text",
    [
        "Use </think> to close it.",
        "Models emit <think> and </think> tags.",
        "<think> tags hold reasoning.",
        "<think>...</think> wraps the reasoning.",
        "```\n</think>\n```",
        "text.split('</think>')[-1]",
        "re.sub(r'.*</think>', '', reply)",
        "Close it with:\n</think>\nThen answer.",
        "The closing tag is **</think>**.",
        "<code></think></code> closes it",
        "结束标签是</think>。",
        "在</think>之后是答案",
    ],
)
def test_a_mentioned_tag_cuts_nothing(text):
    assert says("a", text).run("q").output == text


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>\n\n</think>\n\nit is 7", "it is 7"),
        ("So it is seven.</think>**7**", "**7**"),
        ("hm</think>7", "7"),
        pytest.param("<think>hm</think>\n" * 2000 + "7", "7", id="a model in a loop"),
        ("应该是七。</think>答案是七", "答案是七"),
        ("应该是七</think>\n\n答案是七", "答案是七"),
    ],
)
def test_a_real_block_is_cut(reply, answer):
    assert says("a", reply).run("q").output == answer


TABLE = pd.DataFrame({"n": [5, 6, 7, 8]})


@pytest.mark.parametrize(
    ("value", "prompt"),
    [
        (TABLE[:2], '[{"n": 5}, {"n": 6}]'),
        (TABLE.n[:2], "[5, 6]"),
        (TABLE[TABLE.n > 7], '[{"index": 3, "n": 8}]'),
        (pd.concat([TABLE[:1], TABLE[:1]]), '[{"index": 0, "n": 5}, {"index": 0, "n": 5}]'),
        (TABLE.n[TABLE.n > 6], '{"2": 7, "3": 8}'),
        (TABLE[:1].set_axis([2024]), '[{"index": 2024, "n": 5}]'),
        (TABLE[:2].set_axis([1, 2]), '[{"index": 1, "n": 5}, {"index": 2, "n": 6}]'),
        (pd.Series([0.5, 0.25], index=[3, 7]), '{"3": 0.5, "7": 0.25}'),
        (pd.Series([1, 1, 1, 0]).value_counts(), '{"1": 3, "0": 1}'),
        (pd.DataFrame({"id": [1042, None]}), '[{"id": 1042}, {"id": NaN}]'),
        (pd.DataFrame({"p": [0.1]}, dtype="float32"), '[{"p": 0.1}]'),
    ],
)
def test_only_the_default_index_is_left_out(value, prompt):
    assert parrot("echo").run(value).output == prompt
