"""Blame on a real model: a chain of two agents works short GSM8K questions, one calculation each.

    python benchmarks/blame_gsm8k.py SOLUTIONS.jsonl [--model local/smollm3] [--questions 8] [--keep FILE]

Each line of the file has a `question` and its `ground_truth`. The data is from
github.com/openai/grade-school-math (Cobbe et al. 2021, MIT licence). It takes the shortest questions that need two
calculations, and prints each wrong run with its culprit and the data's own solution, for you to compare.
"""

import argparse
import re
from pathlib import Path

import pandas

import agentlab
from agentlab import Agent, Budget, Chain


def last_number(text: str) -> float:
    return float(re.findall(r"-?\d+(?:\.\d+)?", text.replace(",", ""))[-1])


def solver(model: str) -> Chain:
    options = {"model": model, "temperature": 0.8, "max_tokens": 40}
    form = "Reply with that one equation and nothing else, as in 3 * 4 = 12."
    first = Agent("first", f"The problem takes two calculations. Do only the first. {form}", **options)
    second = Agent("second", f"Use the first result to do the last calculation. {form}", **options)
    return Chain([first, "{input}\nFirst calculation: {first}", second, last_number])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("--model", default="local/smollm3")
    parser.add_argument("--questions", type=int, default=8)
    parser.add_argument("--keep", type=Path, help="a file for the evaluation, which is used if it exists")
    parser.add_argument("--seconds", type=float, help="a budget for the search")
    arguments = parser.parse_args()
    if not arguments.solutions.is_file():
        parser.error(f"there is no file {arguments.solutions}")
    data = pandas.read_json(arguments.solutions, lines=True)
    data = data[(data.ground_truth.str.count("<<") == 2) & (data.ground_truth.str.count("\n") == 2)]
    data = data.loc[data.question.str.len().sort_values(kind="stable").index[: arguments.questions]]
    data["answer"] = data.ground_truth.map(last_number)

    chain = solver(arguments.model)
    if arguments.keep and arguments.keep.exists():
        evaluation = agentlab.load(arguments.keep)
    else:
        evaluation = agentlab.evaluate({"chain": chain}, data, input="question", expected="answer")
        if arguments.keep:
            evaluation.save(arguments.keep)
    print(evaluation, flush=True)

    found = evaluation.blame("chain", pattern=chain, budget=Budget(seconds=arguments.seconds))
    trials = [call for call in agentlab.last_result().record.walk() if call.name == "trial"]
    requests = [each for trial in trials for call in trial.walk() for each in call.exchanges]
    for label in found.rows.index:
        print(f"\n{data.question[label]}\n{data.ground_truth[label]}")
        print(evaluation.result("chain", label).transcript[["agent", "output"]].to_string())
        print(found.row(label), found.row(label).rows.to_string(), sep="\n")
    print(
        f"\n{found}\n{len(trials)} trials made {found.usage.calls} calls, and whole they would make {len(requests)}."
    )


if __name__ == "__main__":
    main()
