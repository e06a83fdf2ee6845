"""Which team is the cheapest that is as good as the best model? And what does find_team itself cost?

    python benchmarks/teams.py ANSWERS.csv [--splits 20] [--plot teams.png]
    python benchmarks/teams.py [--agents 8] [--rows 1000] [--searches 200]

ANSWERS.csv has MMLU-Pro questions in `question`, the true letter in `answer`, and the letter that each model
of PRICES gave under its name, which is empty where it gave none. These are in `eval_results` of
github.com/TIGER-AI-Lab/MMLU-Pro (Wang et al. 2024, Apache-2.0). No model is called: the answers are replayed.

Without a file, it times a search and counts the winners that are announced among agents that guess. Those
agents are scripted and answer at once, so the time is agentlab's own.
"""

import argparse
import random
import statistics
import time
from pathlib import Path

import pandas

from agentlab import Agent, Scripted, find_team, last_evaluation

# The file holds no prices. These are assumed, for one answer, as shares of the first model's.
PRICES = {
    "gemini-1.5-pro": 1.0,
    "gemini-1.5-flash": 0.06,
    "llama-3.1-70b": 0.3,
    "deepseek-coder-v2": 0.1,
    "llama-3.1-8b": 0.05,
    "phi-3-mini": 0.04,
}
PAIR = ("gemini-1.5-flash", "gemini-1.5-pro")
NO_LETTER = "none"
CHECKED = [
    f"vote({', '.join(list(PRICES)[:4])})",
    "agree(gemini-1.5-flash, llama-3.1-70b) else gemini-1.5-pro",
]


def recorded(model: str, data: pandas.DataFrame) -> Agent:
    letters = dict(zip(data.prompt, data[model].replace("", NO_LETTER), strict=True))

    async def reply(messages: list[dict[str, str]]) -> str:
        return letters[messages[-1]["content"]]

    return Agent(model, model=Scripted(reply))


def letter(reply: str) -> str | None:
    return None if reply == NO_LETTER else reply


def recorded_teams(data: pandas.DataFrame, splits: int, plot: Path | None) -> None:
    # The file lacks the options, so two questions may read the same. The number tells them apart.
    data = data.assign(prompt=[f"{text.strip()} (#{n})" for n, text in enumerate(data.question)])
    models, rows = [recorded(model, data) for model in PRICES], len(data)
    task = {"key": letter, "cost": PRICES, "pair": PAIR}
    search = find_team(models, data, "prompt", "answer", **task)
    teams, answers = search.teams, search.evaluation.rows
    print(f"Assumed prices: {PRICES}")
    print(f"Right alone, of {rows:,}:", ", ".join(f"{teams.score[each] * rows:,.0f}" for each in PRICES))
    print(f"Somebody is right on {answers.groupby('row').score.max().sum():,.0f}.")
    for name in dict.fromkeys([*CHECKED, search.cheapest().name]):
        print(f"{name}: {teams.score[name] * rows:,.0f} right, {teams.escalated[name]:,} escalated")
    print(f"\n{search}\nThe file has one answer a model, so a second sample repeats the first.\n")

    single, name = teams.index[teams.kind == "single"][0], search.cheapest().name
    held_out = int(search.held_out.sum())
    print(f"The cheapest team that is as good as {single}, picked on the other rows: {name}")
    for each in (name, single):
        right = teams.held_out[each] * held_out
        print(f"  {each}: {right:,.0f} of {held_out:,} held-out rows, at {teams.cost[each]:.3f} a row")
    in_hindsight = teams[teams.held_out >= teams.held_out[single]].cost.idxmin()
    print(
        f"Picked on the held-out rows themselves, which flatters it: {in_hindsight}, with "
        f"{teams.held_out[in_hindsight] * held_out:,.0f} right at {teams.cost[in_hindsight]:.3f} a row"
    )
    routers = teams[teams.kind == "router"].sort_values("cost")
    share = routers.escalated / rows
    by_chance = (1 - share) * teams.held_out[PAIR[0]] + share * teams.held_out[PAIR[1]]
    print("\nLearned routers, beside sending the same share at random:")
    print(routers[["cost", "held_out"]].assign(at_random=by_chance).round(3).to_string())
    if plot:
        search.plot().figure.savefig(plot, bbox_inches="tight")

    gains, costs = [], []
    for seed in range(splits):
        other = find_team(models, last_evaluation(), seed=seed, **task) if seed else search
        teams = other.teams
        picked, best = teams.loc[other.cheapest().name], teams[teams.kind == "single"].iloc[0]
        gains.append(picked.held_out - best.held_out)
        costs.append(picked.cost / best.cost)
    if splits > 1:
        print(
            f"\nOver {splits} splits its held-out gain has the mean {statistics.fmean(gains):+.3f} "
            f"({min(gains):+.3f} to {max(gains):+.3f}), at {min(costs):.0%} to {max(costs):.0%} of the cost."
        )


def guesser(name: str, seed: int) -> Agent:
    async def reply(messages: list[dict[str, str]]) -> str:
        return random.Random(f"{seed} {name} {messages[-1]['content']}").choice("AB")

    return Agent(name, model=Scripted(reply))


def questions(rows: int, seed: int) -> pandas.DataFrame:
    truths = random.Random(seed).choices("AB", k=rows)
    return pandas.DataFrame({"input": [f"Question {n}" for n in range(rows)], "expected": truths})


def guessing_teams(size: int, rows: int, searches: int) -> None:
    agents, data = [guesser(f"agent {n}", 0) for n in range(size)], questions(rows, 0)
    began, began_cpu = time.perf_counter(), time.process_time()
    search = find_team(agents, data)
    search._repr_html_()
    print(
        f"{len(agents)} agents, {len(data):,} rows, {len(search.teams):,} teams, with the card: "
        f"{time.perf_counter() - began:.1f} s ({time.process_time() - began_cpu:.1f} s of CPU)"
    )
    for names in ("abcde", "ab"):
        winners = sum(
            find_team([guesser(name, seed) for name in names], questions(100, seed), seed=seed).winner
            is not None
            for seed in range(searches)
        )
        print(f"Winners announced among {len(names)} guessers: {winners} in {searches} searches")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("answers", type=Path, nargs="?", help="the models' recorded answers")
    parser.add_argument("--splits", type=int, default=1, help="how many ways to split the recorded rows")
    parser.add_argument("--plot", type=Path, help="a file for the picture of the recorded teams")
    parser.add_argument("--agents", type=int, default=8)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--searches", type=int, default=200, help="each among guessers, on 100 rows")
    arguments = parser.parse_args()
    if arguments.answers is None:
        return guessing_teams(arguments.agents, arguments.rows, arguments.searches)
    if not arguments.answers.is_file():
        parser.error(f"there is no file {arguments.answers}")
    data = pandas.read_csv(arguments.answers, dtype=str, keep_default_na=False)
    if lacking := [name for name in ("question", "answer", *PRICES) if name not in data]:
        parser.error(f"{arguments.answers} lacks the columns {', '.join(lacking)}")
    return recorded_teams(data, arguments.splits, arguments.plot)


if __name__ == "__main__":
    main()
