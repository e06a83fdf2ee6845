"""The model calls of three lessons as first released, word for word. The files beside this one answer them."""

from agentlab import Agent, Consensus, Debate, Layer, LayerOutput, MoA, faulty


def quickstart():
    developer = Agent("developer", "You are a developer. Give one tip, in one sentence.")
    tester = Agent("tester", "You are a tester. Give one tip, in one sentence.")
    support = Agent("support", "You are a support agent. Give one tip, in one sentence.")
    editor = Agent("editor", "Merge the answers into one short answer.")
    question = "What makes a bug report useful?"
    yield developer.run(question)
    for second in (tester, faulty(tester, error_rate=1)):
        yield MoA(proposers=[developer, second, support], aggregator=editor, min_success=2).run(question)


def mixture():
    plain = Agent("plain", "Write one short, plain sentence.")
    cheerful = Agent("cheerful", "Write one short, cheerful sentence.")
    reviser = Agent("reviser", "You edit release notes. Follow the directive.")

    def pick_shortest(quorum):
        shortest = min(quorum.succeeded, key=len)
        return LayerOutput(shortest, directive="Tell users to open Settings to turn it on.")

    def first_answer(quorum):
        return quorum.succeeded[0]

    notes = MoA([Layer([plain, cheerful], pick_shortest), Layer([reviser], first_answer)])
    yield notes.run("Announce that our app now has a dark mode.")


def debate():
    solver = Agent("solver", "Answer in one short sentence.", temperature=0.8)
    yield Consensus([solver] * 5).run("A seat costs 12 dollars. What do 7 seats cost?")
    bold = Agent("bold", "You love releasing on Fridays. Say why, in one sentence.")
    wary = Agent("wary", "You think Friday releases are risky. Name one risk, in one sentence.")
    judge = Agent("judge", "Say in one sentence which argument is the strongest.")
    yield Debate([bold, wary], judge, rounds=2).run(
        "What are the pros and cons of releasing software on a Friday?"
    )
