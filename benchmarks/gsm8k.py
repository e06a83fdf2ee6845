"""Is a vote of four models better than the best of them? Replayed from recorded GSM8K solutions.

    python benchmarks/gsm8k.py SOLUTIONS.jsonl [--plot FILE.png]

Each line of the file has a `question`, its `ground_truth`, and a `solution` under each model's name.
The data is from github.com/openai/grade-school-math (Cobbe et al. 2021, MIT licence).
No model is called.
"""

import argparse
from pathlib import Path

import pandas
from matplotlib import pyplot

from agentlab import Agent, Consensus, Scripted, Step, evaluate

MODELS = ("175b_verification", "6b_verification", "175b_finetuning", "6b_finetuning")


def final_answer(solution: str) -> str | None:
    _, found, answer = solution.rpartition("A:")
    return answer.replace(",", "").strip() if found else None


def is_right(solution: str, truth: str) -> bool:
    return final_answer(solution) == final_answer(truth)


def recorded(model: str, data: pandas.DataFrame) -> Agent:
    solutions = {
        question: each["solution"] for question, each in zip(data.question, data[model], strict=True)
    }
    return Agent(model, model=Scripted(lambda messages: solutions[messages[-1]["content"]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("--plot", type=Path, help="where to save the plot of score against calls")
    arguments = parser.parse_args()
    if not arguments.solutions.is_file():
        parser.error(f"there is no file {arguments.solutions}")
    data = pandas.read_json(arguments.solutions, lines=True)
    alone: dict[str, Step] = {model: recorded(model, data) for model in MODELS}
    patterns = {**alone, "vote": Consensus(alone.values(), key=final_answer)}
    evaluation = evaluate(patterns, data, input="question", expected="ground_truth", score=is_right)

    rows = evaluation.rows
    columns = ["rows", "score", "low", "high", "difference", "difference_low", "difference_high", "calls"]
    summary = evaluation.summary[columns]
    summary.insert(0, "correct", rows.groupby("pattern").score.sum().astype(int))
    print(summary.round(3).to_string(), end="\n\n")
    votes = rows[rows.pattern == "vote"]
    blocs = [max((evaluation.result("vote", row).votes or {}).values(), default=0) for row in votes.row]
    by_bloc = votes.assign(bloc=blocs).groupby("bloc").score.agg(correct="sum", rows="size")
    print(by_bloc.astype(int).to_string())
    if arguments.plot:
        evaluation.plot()
        pyplot.savefig(arguments.plot)


if __name__ == "__main__":
    main()
