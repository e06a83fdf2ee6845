"""What a larger local model does better: `python benchmarks/local_tasks.py [MODEL ...]`.

Each model does 48 short tasks at temperature 0, and code checks the replies. The tasks and their answers are
model-written, and eight of a kind show only large differences. A large model takes several minutes.
"""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal

from agentlab import Agent, configure

MODELS = ["local/HuggingFaceTB/SmolLM2-360M-Instruct", "local/smollm3", "local/granite"]

FACTS = {
    "What is the capital of Australia?": "Canberra",
    "Which metal has the symbol W?": "tungsten",
    "Who wrote Middlemarch?": "Eliot",
    "Which river flows through Budapest?": "Danube",
    "In which year did the Berlin Wall fall?": "1989",
    "Which planet has the moon Titan?": "Saturn",
    "What is the currency of Poland?": "z[lł]oty",
    "Which organ makes insulin?": "pancreas",
}
SUMS = {
    "Mia has 14 pens and buys 9 more. How many has she now?": 23,
    "A box holds 12 eggs. How many eggs are in 7 boxes?": 84,
    "Tom had 50 euros and spent 18. How many are left?": 32,
    "Six friends share 54 sweets equally. How many does each get?": 9,
    "A train goes 80 km in an hour. How many km does it go in 3 hours?": 240,
    "Ann is 8. Her brother is twice as old. How old is he?": 16,
    "Of 30 pupils, 17 are girls. How many are boys?": 13,
    "A book costs 20 euros. What does it cost at 25% off?": 15,
}
NOTE = (
    "The workshop was moved from Tuesday to Friday. Priya teaches it, since Omar is ill. It starts at 10 and ends "
    "at 15, in room 204. Lunch is in room 118. Students pay 12 euros and everyone else 35."
)
ABOUT_THE_NOTE = {
    "On which day is the workshop?": "Friday",
    "Who teaches it?": "Priya",
    "Who is ill?": "Omar",
    "When does it end?": "15|3",
    "In which room is lunch?": "118",
    "In which room is the workshop?": "204",
    "What does a student pay?": "12",
    "What does a professor pay?": "35",
}
TICKETS = {
    "I was charged twice this month.": "billing",
    "Please send last year's invoices.": "billing",
    "Why did my plan get dearer?": "billing",
    "The app closes when I open a photo.": "bug",
    "The search button does nothing.": "bug",
    "My parcel has not come.": "delivery",
    "Can the courier leave it next door?": "delivery",
    "The box went to my old address.": "delivery",
}
TOOL_CALLS = {
    "What is 312 times 47?": ["multiply(312, 47)"],
    "How much are 18 crates at 23 euros each?": ["multiply(18, 23)"],
    "Is it raining in Oslo?": ["weather(Oslo)"],
    "Do I need a coat in Lima today?": ["weather(Lima)"],
    "What is the weather in Rome and in Bern?": ["weather(Bern)", "weather(Rome)"],
    "Say hello in French.": [],
    "Who wrote Hamlet?": [],
    "What does the word 'multiply' mean?": [],
}


def ask(model: str, text: str, instructions: str = "Answer in one short sentence.", **options: Any) -> Any:
    return Agent("a", instructions, model=model, temperature=0, max_tokens=32, **options).run(text).output


def says(pattern: str, reply: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", reply, re.IGNORECASE))


def facts(model: str) -> Iterator[bool]:
    return (says(answer, ask(model, question)) for question, answer in FACTS.items())


def sums(model: str) -> Iterator[bool]:
    """The answer is the reply's last number that is not in the question."""
    for question, answer in SUMS.items():
        new = [number for number in re.findall(r"\d+", ask(model, question)) if not says(number, question)]
        yield new[-1:] == [str(answer)]


def reading(model: str) -> Iterator[bool]:
    """A reply that copies the note holds every answer, and so does not count."""
    for question, answer in ABOUT_THE_NOTE.items():
        reply = ask(model, f"{NOTE}\n\n{question}")
        yield says(answer, reply) and sum(says(each, reply) for each in ABOUT_THE_NOTE.values()) <= 2


def sorting(model: str) -> Iterator[bool]:
    kinds = Literal["billing", "bug", "delivery"]
    for text, kind in TICKETS.items():
        yield ask(model, text, "Say what kind of support ticket this is.", output_type=kinds) == kind


def judging(model: str) -> Iterator[bool]:
    """Every other answer is wrong, so that a model which always says the same gets four."""
    for number, (question, answer) in enumerate(SUMS.items()):
        text = f"Question: {question}\nTrue answer: {answer}\nPupil's answer: {answer + number % 2 * 3}"
        yield ask(model, text, "Is the pupil's answer the true one?", output_type=bool) == (number % 2 == 0)


def tools(model: str) -> Iterator[bool]:
    calls = []

    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        calls.append(f"multiply({a}, {b})")
        return a * b

    def weather(city: str) -> str:
        """The current weather in a city."""
        calls.append(f"weather({city})")
        return "Rain, 7 C"

    for question, expected in TOOL_CALLS.items():
        calls.clear()
        Agent("a", model=model, tools=[multiply, weather], temperature=0, max_tokens=64).run(
            question, raises=False
        )
        yield sorted(calls) == expected


KINDS: dict[str, Callable[[str], Iterator[bool]]] = {
    "general knowledge": facts,
    "arithmetic in words": sums,
    "questions about a short note": reading,
    "sorting tickets into three kinds": sorting,
    "judging an answer beside the true one": judging,
    "the right tool calls, or none": tools,
}

if __name__ == "__main__":
    configure(progress=False, cache=None)
    models = sys.argv[1:] or MODELS
    print(f"| right of 8 | {' | '.join(model.rpartition('/')[2] for model in models)} |")
    print("|---" * (len(models) + 1) + "|")
    for title, kind in KINDS.items():
        print(f"| {title} | {' | '.join(str(sum(kind(model))) for model in models)} |", flush=True)
