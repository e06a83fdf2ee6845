"""What the lessons say about their recorded replies, each with an expression that must hold in the lesson's kernel.

A new recording can make a remark false. Then rewrite the remark, and its line here.
"""

CLAIMS = {
    1: {
        "small local model, SmolLM2-1.7B": "all('SmolLM2-1.7B' in each for each in result.transcript.model)",
        'Who made up the "100 users"? The editor only passed it on.': (
            "'100 users' in result.call('support').output and '100 users' in result.output"
        ),
        "The run is `ok`, but see what its report lacks.": "partial.ok and 'Windows' not in partial.output",
    },
    2: {
        "only a long one costs a model call": (
            "titled.responder == 'titler' and thrifty.run('Export is broken').responder == 'as_written'"
        ),
        "this takes three rounds": "list(shortened.transcript.agent).count('shortener') == 3",
    },
    3: {
        "such as an error on the invoice page": "report.misrouted.input.str.contains('invoice page').any()",
        "None of these examples is among the twenty tickets": (
            "len(tickets) == 20 and not set(examples.text) & set(tickets.text)"
        ),
        "It fails with a `RoutingError`.": (
            "type(router.run(off_topic, raises=False).error).__name__ == 'RoutingError'"
        ),
    },
    4: {
        "a small model tends to favour one label": (
            "max(counted.output.values()) > tickets.desk.value_counts().max()"
        ),
        "The other rows still finish": "not failed.ok and (failed.items.status == 'ok').sum() == 5",
    },
    5: {
        "it writes a task for each worker in the order of your list": (
            "list(managed.transcript.query('kind == \"agent\"').agent) == ['researcher', 'writer']"
        ),
    },
    6: {
        "the agent forgets the rest": "trial.window == 2 and '4471' not in answer.output",
    },
    7: {
        "And why does it say nothing of the battery?": (
            "'battery' not in f\"{result.call('reviser').input} {result.output}\""
        ),
        "hands *all* its answers to the next layer's proposers": "'battery' in merged.call('reviser').input",
    },
    8: {
        "even five members succeed only about four times in five": "0.75 < one_provider.success_rate < 0.85",
    },
    9: {
        "The same agent stands five times, and each is its own sample.": "len(voted.votes) > 1",
        "the last speech defeats the one before it": (
            "['rollback' in speeches[-2], 'irreversible' in speeches[-1]] == [True, True]"
            " if (speeches := list(debated.transcript.query('kind == \"agent\"').output)[:-1]) else False"
        ),
        "the recorded judge chose Friday, in the words of the first speech": (
            "'Friday' in debated.output and debated.output.lower() in speeches[0].lower()"
        ),
    },
    10: {
        "The recorded replies are SmolLM3-3B's.": "'SmolLM3-3B' in result.transcript.model.dropna().iloc[0]",
        "Its first draft is too long, and the second passes.": (
            "result.facts == {'drafts': 2, 'passed': True}"
            " and result.transcript.query('agent == \"lint\"').output.iloc[0].startswith('Too long')"
        ),
        "Here it is `finished`, after one revision.": (
            "refined.stop_reason == 'finished' and list(refined.transcript.agent).count('writer') == 2"
            " and not lint.run(refined.output).output"
        ),
    },
    11: {
        "the lone agent's answer is also one of the three votes": (
            "all(found.result('one agent', row).output in found.result('vote of three', row).votes"
            " for row in messages.index)"
        ),
        "On M07 all three differ, and the tie goes to the first.": (
            "len((split := found.result('vote of three', 'M07')).votes) == 3 and split.output == [*split.votes][0]"
        ),
        "charged as if it ran alone": "list(found.summary.calls) == [12, 36, 0]",
        "the regular expression is perfect": "all(easy.text.map(first_number) == easy.order)",
    },
    12: {
        "the finished rows are kept": "(stopped.items.status == 'ok').sum() == 5",
    },
    13: {
        "the message is one on which it slips": "result.ok and '424242' in str(result.call('finder').output)",
        "The titler is asked the same as before, so its reply is *reused*. The writer gets another input": (
            "list(mended.transcript.query('reused').agent) == ['titler']"
        ),
        "A plain function, such as `look_up`, runs again.": (
            "'look_up' not in set(desk.rerun(result).transcript.query('reused').agent)"
        ),
        "`.first` is the id of the first call that differs": "mended.call(changes.first).name == 'finder'",
        "Even the finder's slip is reused": (
            "'finder' in set(repaired.transcript.query('reused').agent) and repaired.output == mended.output"
        ),
        "A plain rerun does not ask it. `fresh=` does, and pays for that call alone.": (
            "(same.ok, same.usage.calls, saved.ok, saved.usage.calls) == (False, 0, True, 1)"
        ),
    },
    14: {
        "The recorded replies are SmolLM3-3B's.": "'SmolLM3-3B' in missed.transcript.model.iloc[0]",
        "Here that is one row, and it is a tie of two against two.": (
            "round(40 * (shares.attrs['oracle'] - shares.attrs['score'])) == 1"
            " and missed.tie and list(missed.votes.values()) == [2, 2] and messages.order[label] in missed.votes"
        ),
        "which is the model, and the model is wrong": (
            "missed.output == missed.call('model').output != messages.order[label]"
        ),
        "so that row is not among them": "label not in found.flips('model', 'vote').index",
        "the one message on which the rules outvoted the model, and were right": (
            "list(found.flips('model', 'vote').better) == ['vote']"
        ),
        "asks the model only where two rules disagree, and was right on every picking row": (
            "search.best().name == 'agree(largest_number, last_number) else model'"
            " and (picked := search.teams.loc[search.best().name]).picking == 1"
        ),
        "it *loses* to the model alone, by three rows of twenty": (
            "round(20 * (search.teams.held_out['model'] - picked.held_out)) == 3"
        ),
        "the two rules can agree on a wrong number": (
            "sum(largest_number(text) == last_number(text) != order"
            " for text, order in zip(messages.text, messages.order)) == 3"
        ),
        "the search names no winner": "search.winner is None",
        "costs less than a third as much": "picked.cost < search.teams.cost['model'] / 3",
        "`search.best()` still gives that team": "thrifty.name == picked.name",
        "one will look good by luck": "lucky.teams.picking.iloc[0] > 0.7 > 0.55 > lucky.teams.held_out.iloc[0]",
    },
    15: {
        "A model that has not seen the policy can only guess.": (
            "'45' not in reader.run(question).output and '45' in reader.run([policy, question]).output"
        ),
        "The tool does not run, the model is told so, and the record says who refused.": (
            "'small_sums refused' in str(large.call('refund').error)"
        ),
    },
    16: {
        "The recorded replies are SmolLM2-360M's.": "all('360M' in each for each in calls.model)",
        "Only 9 of the 30 rows are right.": "(found.rows.score.sum(), len(found.rows)) == (9, 30)",
        "is to blame for 19 of the 21 wrong rows, and the finder for one": (
            "dict(blamed.summary.rows) == {'Router': 19, 'finder': 1} and len(blamed.rows) == 21"
        ),
        "R24, both are wrong, so that no single change mends it": (
            "blamed.proof('R24') is None and found.result('v1', 'R24').output == 'cancel 1873'"
            " and messages.job['R24'] == 'replace 2058'"
        ),
        "Every accusation comes with a rerun that proves it.": (
            "all(blamed.proof(row).output == messages.job[row] for row in blamed.rows.dropna().index)"
        ),
        'The sorter said "cancel" to every message.': "set(found.rows.route) == {'cancel'}",
        "None of these twelve is in the table": "len(examples) == 12 and not set(examples.input) & set(messages.text)",
        "The interval of the gain is well above 0": "again.summary.difference_low['v2'] > 0.2",
        "only the sorter was asked again: all of the finder's replies were reused": (
            "dict(calls.groupby('agent').reused.sum()) == {'finder': 30, 'sorter': 0}"
        ),
        "13 rows came right, and none went wrong": "list(flips.better) == ['v2'] * 13",
        "Eight are still wrong, and six of those ask about a delivery": (
            "len(left := again.rows.query('pattern == \"v2\" and score == 0')) == 8"
            " and left.expected.str.startswith('track').sum() == 6"
        ),
        "It mends one row of thirty.": "round(30 * wasted.summary.difference['perfect finder']) == 1",
        "the order is always the last number": (
            "[int(re.findall(r'\\d+', text)[-1]) for text in messages.text] == list(messages.order)"
        ),
    },
}  # fmt: skip
