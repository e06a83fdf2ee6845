"""The team of lesson 13's exercise. Its members are scripted, and reading on gives the answer away."""

import re
from collections.abc import Callable

from agentlab import Agent, Chain, Scripted, parallel

ORDER = (
    "6 lamps at 14 dollars each and 2 shades at 9 dollars each. "
    "Shipping is 12 dollars, and free if the goods cost 100 dollars or more."
)


def numbers(text: str) -> list[float]:
    return [float(each) for each in re.findall(r"-?\d+(?:\.\d+)?", text)]


def _clerk(name: str, instructions: str, work: Callable[[list[float]], float]) -> Agent:
    def reply(messages: list[dict]) -> str:
        # Several answers arrive as a numbered list, whose numbers are no prices.
        text = re.sub(r"(?m)^\d+\. ", "", messages[-1]["content"])
        return f"{work(numbers(text)):g}"

    return Agent(name, instructions, model=Scripted(reply))


team = Chain(
    [
        parallel(
            _clerk("lamps", "What do the lamps cost?", lambda numbers: numbers[0] * numbers[1]),
            _clerk("shades", "What do the shades cost?", lambda numbers: numbers[2] + numbers[3]),
        ),
        _clerk("goods", "Add up the prices.", sum),
        _clerk("shipping", "What does shipping cost?", lambda numbers: 12 * (numbers[0] < 100)),
        "Goods: {goods}. Shipping: {shipping}.",
        _clerk("total", "Add up the bill.", sum),
    ],
    name="quote",
)
