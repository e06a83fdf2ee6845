"""Blame on a real model: a chain of two agents works short GSM8K questions, one calculation each.

    python benchmarks/blame_gsm8k.py SOLUTIONS.jsonl [--model local/smollm3] [--questions 8] [--skip 0]

Each line of the file has a `question` and its `ground_truth`. The data is from
github.com/openai/grade-school-math (Cobbe et al. 2021, MIT licence). It takes the shortest questions that need two
calculations, and prints each wrong run with its culprit and the data's own solution, for you to compare.
With --truth, blame is also given the first calculation of that solution.
"""

import argparse
import re
from pathlib import Path
from typing import Annotated

import pandas
from pydantic import Field

import agentlab
from agentlab import Agent, Chain

# Left free, the model writes prose, which takes several times as long.
Equation = Annotated[str, Field(pattern=r"^[0-9.]{1,6}[-+*/][0-9.]{1,6}=[0-9.]{0,5}[0-9]$")]


def last_number(text: str) -> float:
    return float(re.findall(r"-?\d+(?:\.\d+)?", text.replace(",", ""))[-1])


def solver(model: str) -> Chain:
    options = {"model": model, "temperature": 0.8, "output_type": Equation}
    problem = "Mia has 3 bags of 4 pears. She eats 2. How many are left?"
    first = Agent("first", "Write only the first calculation.", examples=[(problem, "3*4=12")], **options)
    example = f"{problem}\nFirst calculation: 3*4=12", "12-2=10"
    second = Agent("second", "Write only the last calculation.", examples=[example], **options)
    return Chain([first, "{input}\nFirst calculation: {first}", second, last_number])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("--model", default="local/smollm3")
    parser.add_argument("--questions", type=int, default=8)
    parser.add_argument("--skip", type=int, default=0, help="how many of the shortest to pass over")
    parser.add_argument("--truth", action="store_true")
    parser.add_argument("--tries", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.solutions.is_file():
        parser.error(f"there is no file {arguments.solutions}")
    data = pandas.read_json(arguments.solutions, lines=True)
    data = data[(data.ground_truth.str.count("<<") == 2) & (data.ground_truth.str.count("\n") == 2)]
    shortest = data.question.str.len().sort_values(kind="stable").index[arguments.skip :]

    chain = solver(arguments.model)
    for label, row in data.loc[shortest[: arguments.questions]].iterrows():
        result, answer = chain.run(row.question, raises=False), last_number(row.ground_truth)
        replies = " | ".join(result.transcript.output.dropna())
        print(f"Line {label + 1}: {'right' if result.output == answer else 'WRONG'}: {replies}", flush=True)
        if result.output == answer:
            continue
        first = re.findall(r"<<(.*?)>>", row.ground_truth)[0]
        truth = {"first": f'"{first}"'} if arguments.truth else None
        found = chain.blame(result, answer, truth=truth, tries=arguments.tries)
        trials = [call for call in agentlab.last_result().record.walk() if call.name == "trial"]
        whole = sum(len(call.exchanges) for trial in trials for call in trial.walk())
        print(row.question, row.ground_truth, found, found.rows.to_string(), sep="\n")
        print(
            f"{len(trials)} trials made {found.usage.calls} calls. Run whole, they would make {whole}.\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
