"""Answers that a learner might give to each lesson's exercise, with what its check must say.

Each is the text of a cell. The solution and the unchanged exercise are tried as well.
"""

SOLVED = "✓ Solved."


def panel(members, rule=""):
    return f"strict = MoA(proposers=[{members}], aggregator=editor{rule})"


def chain(steps):
    return f"sturdy = {steps}"


def rule(body, router="classifier=by_keyword, default='accounts'"):
    return f"def by_keyword(text):\n    {body}\nby_rule = Router([billing, bugs, accounts], {router})"


def in_order(*words):
    return (
        f"return next(('billing' if word == 'invoice' else 'bugs' for word in {words} if word in text), None)"
    )


def tolerant(arguments, rows="tickets[items.status != 'ok']"):
    return (
        f"tolerant = MapReduce({arguments})\n"
        f"items = tolerant.run(tickets, raises=False).items\nto_retry = {rows}"
    )


def function(signature, *lines):
    return "\n    ".join([f"def {signature}:", *lines])


def tool(line):
    known = "orders = {1042: 'shipped on Monday', 1043: 'still being packed'}"
    return function("find_order(order_id: int) -> str", known, line)


def shop(condition, otherwise="None"):
    return function("shop(messages)", f"return 'Aisle 3.' if {condition} else {otherwise}")


def aggregator(best, directive="None if 'Settings' in best else hint"):
    hint = "hint = 'Tell users to open Settings to turn it on.'"
    drafts = "drafts = [each for each in quorum.succeeded if 'dark mode' in each.lower()]"
    return function(
        "pick_best(quorum)", hint, drafts, f"best = {best}", f"return LayerOutput(best, {directive})"
    )


def settings(**values):
    return f"settings = {values}"


def key(expression):
    return function("yes_or_no(reply)", f"return {expression}")


def cascade(*lines):
    body = [f"    {line}" for line in lines]
    return function("cascade(cheap, dear)", "@step", "async def mine(request):", *body, "return mine")


def scorer(expression):
    return function("names_the_order(output, expected)", f"return {expression}")


def batches(budget, parameters="batches", before=""):
    line = f"return [job.run(batch, budget={budget}, raises=False) for batch in batches]"
    return f"{before}\n{function(f'run_batches({parameters})', line)}"


def edit(outputs):
    return f"mended_bill = quote.team.rerun(bill, outputs={outputs})"


def sure(expression):
    team = "team = Cascade([sure_number, model], accept=lambda number: number is not None)"
    found = r"found = re.findall(r'\d{4}', text)"
    return f"{function('sure_number(text)', found, f'return {expression}')}\n{team}"


def approver(expression):
    return function("house_rule(name, arguments)", f"return {expression}")


ALL = "developer, broken_tester, support"
RULES = "return 'bugs' if 'error' in {0} or 'crash' in {0} else 'billing' if 'invoice' in {0} else {1}"
FLAKY = "flaky_titler, map_fn='{text}'"
LATEST = "messages[-1]['content']"
DRAFT = "draft = await cheap.arun(request, raises=False)"
GOOD = "if draft.ok and not (await lint.arun(draft)).output: return draft"
DEAR = "return await dear.arun(request)"
BUILT_IN = """from agentlab import Cascade
async def fine(draft): return not (await lint.arun(draft)).output
def cascade(*tiers): return Cascade(tiers, fine)"""
NUMBERS = r"re.findall(r'\d+', output)"
SMALL = "name == 'refund' and 0 < arguments['dollars'] <= 50"


def ruled(number, best="better.replace('finder', by_rule)"):
    return (
        "def by_rule(text):\n    found = re.findall(r'\\d+', text)\n"
        f"    return Order(order_number={number})\nbest = {best}"
    )


ANSWERS = {
    1: [
        (panel(ALL, ", min_success=0.9"), SOLVED),
        (panel("support, developer, broken_tester", ", min_success=3, wait='quorum'"), SOLVED),
        (f"from agentlab import Layer\nstrict = MoA([Layer([{ALL}], editor, 3)])", SOLVED),
        (panel("broken_tester"), "Missing: developer, support"),
        (panel("developer, broken_tester", ", min_success=2"), "Missing: support"),
        (panel("developer, tester, support", ", min_success=3"), "Keep the tester broken"),
        (panel("support, broken_tester, developer"), "still answers"),
        (panel("faulty(developer, 1), broken_tester, support", ", min_success=2"), "Only the tester"),
        (f"strict = MoA(proposers=[{ALL}], aggregator=lambda quorum: 1 / 0)", "ZeroDivisionError"),
        (panel(ALL, ", min_success=3, timeout=60"), SOLVED),
        (panel(ALL, ", min_success=0.6"), "still answers"),
    ],
    2: [
        (chain("drop_signature >> broken_titler.fallback(lambda text: first_words(text)) >> as_tracker_line"), SOLVED),
        (chain("drop_signature >> Cascade([broken_titler, first_words], bool) >> as_tracker_line"), SOLVED),
        (chain("drop_signature >> Chain([first_words]) >> as_tracker_line"), "Try broken_titler first"),
        (chain("drop_signature >> titler.fallback(first_words) >> as_tracker_line"), "Try broken_titler first"),
        (chain("(drop_signature >> broken_titler >> as_tracker_line).fallback(first_words)"), "got 'The app crashes'"),
        (chain("broken_titler.fallback(first_words) >> as_tracker_line"), "'[ticket] Login fails --'"),
        (chain("broken_titler.fallback(lambda text: text.splt())"), "Your code raised AttributeError"),
        (chain("Chain([drop_signature, broken_titler.fallback(first_words), as_tracker_line])"), SOLVED),
        (chain("drop_signature >> broken_titler.fallback(first_words)"), "got 'The app crashes'"),
    ],
    3: [
        (rule(RULES.format("text.casefold()", "'accounts'")), SOLVED),
        (rule("return 'billing' if 'invoice' in text else 'bugs'"), "an error.' went to billing"),
        (rule(RULES.format("text.lower()", "'bugs'")), "password.' went to bugs"),
        (rule("return txt.lower()"), "NameError: name 'txt' is not defined\n  in by_keyword, line 2: return txt"),
        (rule("assert False, 'mine'"), "Your code raised AssertionError: mine"),
        (rule("return 'bug'"), "'bug'"),
        (rule(RULES.format("text", None)), SOLVED),
        (
            rule("return 'bugs' if re.search('error|crash', text, re.I) else 'billing' if 'invoice' in text else None"),
            SOLVED,
        ),
        (rule(in_order("error", "invoice", "crash")), "page crashes.' went to billing"),
        (rule(in_order("crash", "invoice", "error")), "an error.' went to billing"),
        (rule(RULES.format("text.split()", None)), "an error.' went to billing"),
    ],
    4: [
        (tolerant(f"{FLAKY}, min_success=0.8", "tickets.loc[items.error.notna()]"), SOLVED),
        (tolerant(f"{FLAKY}, min_success=4"), "Two failed rows should fail"),
        (tolerant(f"{FLAKY}, min_success=6"), "One failed row still fails"),
        (tolerant(f"{FLAKY}, min_success=5", "tickets[items.status == 'ok']"), "to_retry holds ['T01'"),
        (tolerant(f"{FLAKY}, min_success=5", "items[items.status != 'ok']"), "a part of tickets"),
        (tolerant(f"{FLAKY}, min_success=5", "['T05']"), "a part of tickets"),
        (tolerant("titler, map_fn='{text}', min_success=5"), "Keep flaky_titler"),
        (tolerant(f"{FLAKY}, min_success=5, reduce_fn=lambda titles: titels"), "NameError: name 'titels'"),
        (tolerant(f"{FLAKY}, min_success=5", "tickets.loc[['T05']]"), SOLVED),
        (tolerant(f"{FLAKY}, min_success=5", "tickets[items.status != 'ok'].reset_index()"), SOLVED),
    ],
    5: [
        (tool("return orders[order_id] if order_id in orders else 'There is no order %d.' % order_id"), SOLVED),
        (tool("return orders.get(order_id, 'There is no order 9999.')"), "For order 7"),
        (tool("return f'There is no order {order_id}.'"), "For order 1042"),
        (tool("return orders.get(order_id)"), "For order 9999"),
        (tool("return order.get(order_id)"), "Your code raised NameError"),
        (tool("return orders.get(order_id) or f'there is no order {order_id}'"), SOLVED),
        (tool("return orders.get(order_id, 'There is no order ' + str(order_id) + '.')"), SOLVED),
        (tool("return orders.get(order_id, 'There is no order {order_id}.')"), "For order 9999"),
    ],
    6: [
        (shop(f"'umbrella' in {LATEST}.casefold()", "''"), SOLVED),
        (shop("'umbrella' in str(messages).lower()"), "stay silent on 'What time is it?'"),
        (shop("'umbrella' in messages[0]['content'].lower()"), "stay silent on 'What time is it?'"),
        (shop(f"'umbrella' in {LATEST}"), "answer 'Umbrellas, where"),
        (shop("False"), "answer 'Do you sell an umbrella?'"),
        (shop("'umbrella' in messages[-1].lower()"), "Your code raised AttributeError"),
        (shop(f"re.search('[Uu]mbrella', {LATEST})"), SOLVED),
        (shop(f"{LATEST}.upper().count('UMBRELLA')"), SOLVED),
        (shop(f"'umbrella' in {LATEST}.lower().split()"), "answer 'Do you sell an umbrella?'"),
    ],
    7: [
        (aggregator("sorted(drafts, key=len)[0]"), SOLVED),
        (aggregator("quorum.succeeded[-1]"), "you keep 'Dark mode is here, at last.'"),
        (aggregator("quorum.succeeded[1]"), "you keep 'A dark mode has come.'"),
        (aggregator("drafts[0]"), "you keep 'Dark mode is in Settings now.'"),
        (aggregator("drafts[-1]"), "you keep 'Dark mode is here, at last.'"),
        (aggregator("min(drafts)"), "you keep 'Dark mode is here, at last.'"),
        (aggregator("min(drafts, key=len)", "hint"), "For 'Settings: dark mode' your directive"),
        (aggregator("min(drafts, key=len)", "None if 'Settings' in str(drafts) else hint"), "directive is None"),
        (aggregator("min(quorum.succeded)"), "AttributeError"),
        (aggregator("min(drafts, key=lambda draft: (len(draft), draft))"), SOLVED),
        (
            aggregator("max(drafts, key=lambda each: -len(each))", "None if re.search('(?i)settings', best) else hint"),
            SOLVED,
        ),
    ],
    8: [
        (settings(size=5, timeout=5, wait="all"), SOLVED),
        (settings(size=5, timeout=4, wait="quorum"), SOLVED),
        (settings(size=4, timeout=5, wait="all"), "293 of 300 runs succeed, and 98% would be 294"),
        (settings(size=5, timeout=10, wait="all"), "one in twenty takes 10 seconds"),
        (settings(size=6, timeout=5, wait="quorum"), "more than five"),
        (settings(size=5, min_success=1), "not min_success"),
        (settings(size=5, wait="qorum"), "ValueError"),
        (settings(wait="quorum", size=5, timeout=8.0), SOLVED),
    ],
    9: [
        (key(r"{'yes': 'yes', 'no': 'no'}.get(re.split(r'\W', reply.lower())[0])"), SOLVED),
        (key("'yes' if 'yes' in reply.lower() else 'no'"), "yes before' gives 'yes'"),
        (key("{'ye': 'yes', 'no': 'no'}.get(reply.lower()[:2])"), "'Not sure.' gives 'no'"),
        (key("reply.split()[0].lower()"), "gives 'no,'"),
        (key("re.match('yes', reply)[0]"), "Your code raised TypeError"),
        (
            key(r"next((word for word in re.findall(r'\w+', reply.casefold())[:1] if word in ('yes', 'no')), None)"),
            SOLVED,
        ),
        (key("word if (word := reply.split()[0].strip('.,!').lower()) in ('yes', 'no') else None"), SOLVED),
        (key(r"next(iter(re.findall(r'\b(yes|no)\b', reply.lower())), None)"), "'Maybe yes' gives 'yes'"),
    ],
    10: [
        (cascade(DRAFT, GOOD + ".output", DEAR), SOLVED),
        (BUILT_IN, SOLVED),
        (cascade(DRAFT, "if draft.ok: return draft", DEAR), "forgets dark mode, you ask ['cheap']"),
        (cascade(DRAFT, "if 'Dark' in str(draft): return draft", DEAR), "writes too much"),
        (cascade("draft = await cheap.arun(request)", GOOD, DEAR), "Try raises=False"),
        (cascade(DRAFT, GOOD, "return await dear.arun('Hello.')"), "Give the dear agent the request"),
        (cascade(DRAFT, GOOD, "return dear.run(request)"), ".run() would block"),
        (cascade(DRAFT, GOOD, "return await deer.arun(request)"), "NameError: name 'deer'"),
        (
            cascade(DRAFT, f"if not draft.ok or (await lint.arun(draft.output)).output: {DEAR}", "return draft"),
            SOLVED,
        ),
    ],
    11: [
        (scorer(f"float({{int(each) for each in {NUMBERS}}} == {{expected}})"), SOLVED),
        (scorer("str(expected) in output"), "44710 is not 4471"),
        (scorer(f"str(expected) in {NUMBERS}"), "A list of guesses"),
        (scorer(f"{NUMBERS}[-1:] == [str(expected)]"), "A list of guesses"),
        (scorer(f"all(each == str(expected) for each in {NUMBERS})"), "without a number"),
        (scorer("expected in output"), "Your code raised TypeError"),
        (scorer(f"bool({NUMBERS}) and all(int(each) == expected for each in {NUMBERS})"), SOLVED),
        (scorer(f"1 if set({NUMBERS}) == {{f'{{expected}}'}} else 0"), SOLVED),
        (scorer(r"set(re.findall(r'\b\d{4}\b', output)) == {str(expected)}"), "A shorter number"),
    ],
    12: [
        (batches("budget", before="budget = Budget(calls=8)"), SOLVED),
        (batches("budget", "batches, budget=Budget(calls=8)"), SOLVED),
        (batches(None, before="agentlab.configure(budget=Budget(calls=8))"), SOLVED),
        (batches("budget", before="budget = Budget(calls=10)"), "made 10 calls"),
        (batches("Budget(calls=3)"), "Share one budget"),
        (batches("Budget(calls=8 // len(batches))"), "made 6 calls"),
        (batches("budjet"), "NameError: name 'budjet'"),
        (function("run_batches(batches)", "pass"), "Return a list"),
    ],
    13: [
        (edit({"shades": 18}), SOLVED),
        (edit("{bill.call('shades').record.id: '18'}"), SOLVED),
        (edit({"total": "102"}), "total was right for what it was given"),
        (edit({"goods": "102"}), "goods was right for what it was given"),
        (edit({"lamps": "91"}), "do cost 84"),
        (edit({"shades": "16"}), "do not cost '16'"),
        (edit({"shades": "18", "shipping": "0"}), "One is enough"),
        ("mended_bill = quote.team.run(quote.ORDER)", "Give outputs="),
        (edit({"shades": "18 dollars"}), SOLVED),
        (edit({"shades": "$18.00"}), SOLVED),
        (edit({"shades": 18.0}), SOLVED),
        (edit({"shades": "They cost $18."}), SOLVED),
        (edit({"shades": 18.5}), "do not cost"),
        (edit({"shades": "180"}), "do not cost"),
        (edit({"shades": "2 x 9 = 18"}), "18 is right, but"),
        (edit({"shades": "eighteen"}), "finds no digits"),
    ],
    14: [
        (sure("int(found[0]) if len(set(found)) == 1 else None"), SOLVED),
        (sure("int(found[0])"), "It answers 1200 to 'You charged me"),
        (sure("found[0] if len(found) == 1 else None"), "It answers '4471'"),
        (sure(r"int(found[0]) if len(re.findall(r'\d+', text)) == 1 else None"), "The model is asked about"),
        (sure("fuond[0]"), "NameError: name 'fuond'"),
        (sure("None if len(found) != 1 else int(found.pop())"), SOLVED),
        (sure("int(*found) if found and not found[1:] else None"), SOLVED),
    ],
    15: [
        (approver(f"name == 'list_refunds' or {SMALL}"), SOLVED),
        (approver(f"'yes' if name == 'list_refunds' or {SMALL} else 'Ask a manager.'"), SOLVED),
        (approver("False"), "allow refund with {'order': 2"),
        (approver("arguments.get('dollars', 0) <= 50"), "refuse refund with {'order': 5"),
        (approver(SMALL), "allow list_refunds"),
        (approver("1 <= arguments.get('dollars', 1) <= 50"), "refuse send_voucher"),
        (approver("1 <= arguments['dollars'] <= 50"), "Your code raised KeyError: 'dollars'"),
        (approver("name == 'list_refunds' or name == 'refund' and arguments['dollars'] in range(1, 51)"), SOLVED),
        (approver(f"name.startswith('list') or {SMALL}"), "refuse list_customers"),
        (
            approver("name == 'list_refunds' or 'refund' in name and 1 <= arguments['dollars'] <= 50"),
            "refuse refund_everybody",
        ),
        (
            approver("name == 'list_refunds' or name == 'refund' and 1 <= arguments['dollars'] < 50"),
            "allow refund with {'order': 2",
        ),
    ],
    16: [
        (ruled("int(found[-1])"), SOLVED),
        (ruled("found.pop()", "desk.replace('finder', by_rule).replace('sorter', examples=examples)"), SOLVED),
        (ruled("found[-1]", "better.replace('finder', step=lambda text: by_rule(text))"), SOLVED),
        (ruled("found[0]"), "gives 'track 1200', not 'track 3306'"),
        (ruled("text.split()[-1].strip('#.?')"), "Your code raised ValidationError"),
        (ruled("found[-1]", "desk.replace('finder', by_rule)"), "lost its examples"),
        (ruled("found[-1]", "better\nbetter.replace('finder', by_rule)"), "still a model"),
        (ruled("found[-1]", "better.replace('finder', instructions='Take the last number.')"), "still a model"),
    ],
}  # fmt: skip
