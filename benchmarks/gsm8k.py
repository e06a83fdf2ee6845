"""Does a team of four models beat the best of them? Replayed from recorded GSM8K solutions.

    python benchmarks/gsm8k.py SOLUTIONS.jsonl [--plots FOLDER]

Each line of the file has a `question`, its `ground_truth`, and a `solution` under each model's name.
The data is from github.com/openai/grade-school-math (Cobbe et al. 2021, MIT licence).
No model is called. A model's size in billions of parameters stands in for its price.
"""

import argparse
from collections import Counter
from pathlib import Path

import pandas
from matplotlib import pyplot

from agentlab import Agent, Consensus, Scripted, evaluate, find_team

SIZES = {"175b_verification": 175, "6b_verification": 6, "175b_finetuning": 175, "6b_finetuning": 6}
CASCADE = "agree(6b_verification, 6b_finetuning) else 175b_verification"


def final_answer(solution: str) -> str | None:
    _, found, answer = solution.rpartition("A:")
    return answer.replace(",", "").strip() if found else None


def is_right(solution: str, truth: str) -> bool:
    return final_answer(solution) == final_answer(truth)


def recorded(model: str, data: pandas.DataFrame, asked: Counter[str]) -> Agent:
    solutions = {
        question: each["solution"] for question, each in zip(data.question, data[model], strict=True)
    }

    async def reply(messages: list[dict[str, str]]) -> str:
        asked[model] += 1
        return solutions[messages[-1]["content"]]

    return Agent(model, model=Scripted(reply))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("--plots", type=Path, help="a folder for contributions.png and teams.png")
    arguments = parser.parse_args()
    if not arguments.solutions.is_file():
        parser.error(f"there is no file {arguments.solutions}")
    data, asked = pandas.read_json(arguments.solutions, lines=True), Counter[str]()
    models, rows = [recorded(model, data, asked) for model in SIZES], len(data)
    task = {"data": data, "input": "question", "expected": "ground_truth", "score": is_right}

    evaluation = evaluate({"vote": Consensus(models, key=final_answer)}, **task)
    members = evaluation.contributions("vote")
    print(f"The vote is right on {members.attrs['score'] * rows:.0f} of {rows} rows,", end=" ")
    print(f"and somebody on {members.attrs['oracle'] * rows:.0f}.")
    counts = members[["alone", "without"]].mul(rows).round().astype(int)
    print(counts.join(members[["gain", "gain_low", "gain_high"]].round(3)).to_string())
    blocs = [max((evaluation.result("vote", row).votes or {}).values(), default=0) for row in data.index]
    by_bloc = evaluation.rows.assign(bloc=blocs).groupby("bloc").score.agg(correct="sum", rows="size")
    print(by_bloc.astype(int).to_string())
    print(f"Requests for the vote and its contributions: {dict(asked)}", end="\n\n")

    asked.clear()
    search = find_team(models, **task, key=final_answer, cost=SIZES)
    print(search)
    print(f"Requests for the search: {dict(asked)}", end="\n\n")
    for name in dict.fromkeys([search.best().name, f"vote({', '.join(SIZES)})", CASCADE]):
        team = search.teams.loc[name]
        print(f"{name}: {team.score * rows:.0f} right, {team.escalated} escalated, {team.cost:.1f} a row")
    print(
        f"Run as a pattern, the best team gets {evaluate({'best': search.best()}, **task).rows.score.sum():.0f}."
    )

    if arguments.plots:
        for name, found in (("contributions", members), ("teams", search)):
            found.plot()
            pyplot.savefig(arguments.plots / f"{name}.png")


if __name__ == "__main__":
    main()
