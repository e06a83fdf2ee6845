"""The one reader of yes or no, pass or fail. It takes a reply's conclusion, and refuses to guess."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from agentlab.reading.choices import NEGATIONS
from agentlab.reading.replies import UnreadableError, answer_of, json_spans, undecorated
from agentlab.record.text import to_text

_YES = re.compile("yes|yeah|yep|true|ja|oui|sí|sì|sim|да|是|是的|对|はい|네|예")
_NO = re.compile("no|nope|false|nein|non|não|нет|否|不|不是|不对|いいえ|아니요")
_GOOD = r"correct|true|pass(?:e[sd])?|approved?|accept(?:ed|able)?|lgtm|looks (?:good|great)|正确|通过"
_BAD = r"incorrect|false|wrong|fail(?:s|ed)?|reject(?:ed)?|unacceptable|不正确|错误|不通过"
_GRADE = re.compile(rf"\b(?:(?P<good>{_GOOD})|{_BAD})\b")
_FIELDS = ("verdict", "correct", "is_correct", "approved", "passed", "pass", "accept", "accepted")
_LOOSE_FIELDS = ("decision", "result", "grade", "choice", "answer")  # a text in these may be no verdict

_CONCLUDING = ("so", "therefore", "thus", "hence", "actually", "overall")
_CONTRASTING = ("but", "however", "although", "though", "except")
_JOINING = "|".join((*_CONCLUDING, *_CONTRASTING, "and", "because", "since", "as", "while"))
_BREAK = re.compile(rf"([.,;:!?\n()—–。、]|\s-\s|\b(?:{_JOINING})\b)")
_HEADING = re.compile(
    r"(\w+ ){0,2}(verdict|conclusion|decision|judge?ment|grade)( is)?|(my )?final answer( is)?"
)
# What may stand before a grade that is about the whole answer, and not about one of its parts.
_SUBJECT = re.compile(
    r"((i|it|this|that|the|my|its|your|final|given|candidate|answer|response|reply|output|draft|solution|verdict|"
    r"is|was|be|s|think|say|would|d|not|isn|doesn|does|t|cannot|can|do|don|yet|\w+ly|indeed|also|now|still)\b\W*)*"
)
_NEGATION = re.compile(rf"\b({NEGATIONS}|nothing|none|neither|hardly|far from)\b|n't\b|\b(un|in)-$|^0 ")
# Words that are no verdict, but tell against a bare "yes": "Yes, there is a mistake."
_FAULT = re.compile(r"\b(errors?|mistakes?|flaws?|differ(s|ent|ences?)?|mismatch|incorrectly|whereas)\b")
_CONDITION = re.compile(r"\b(if|whether|unless|once|when|would be|could be|should be|will be|to be|before)\b")
_HEDGE = re.compile(
    r"\b(part(ly|ially)|half|mostly|almost|nearly|somewhat|maybe|perhaps|possibly|might|may be|unsure|unclear|"
    r"not (sure|certain|clear)|(can't|cannot|hard to) (tell|say)|(don't|do not) know|(it )?depends|i suppose|i guess)\b"
)
_ANSWER_IN_PROSE = re.compile(
    r"^(?P<a>yes)\b(?! ?/| or )|^(?P<b>no) (?:it|this|that|the|they|there|i|he|she)\b|"
    r"(?:^(?:the |my )?(?:final |short )?answer is|\b(?:verdict is|i say|i meant?|i would say|i'd say|'s a)) "
    r"(?P<c>yes|no)$"
)
_DENIAL = re.compile(r"^not (?!bad|only)|^(\w+ ){1,3}(is|are|was|does|has)( not|n't)\b|^(it|that)'s not\b")
# Advice and instructions, in which a grade is only a word.
_IN_PASSING = re.compile(
    r"^(mention|add|say|note|state|explain|make|check|ensure|use|reply|write|please)\b|\b(in|by|on) \d"
)
_TALLY = re.compile(r"\d (out )?of \d")  # "Passed 2 of 5"
_COMPLAINT = "Give the verdict in one word, and nothing else."


@dataclass
class _Cue:
    value: bool | None  # None for a hedge
    is_answer: bool = False  # a yes or a no, and not a grade such as "correct"
    whole: bool = True  # about the whole, unlike "the first step is correct"
    is_impression: bool = False  # "looks good"
    after: str = ""  # "heading", "conclusion" or "contrast"


def read_verdict(reply: Any, *, graded: bool = True) -> bool:
    """What a text or a typed output concludes. Raises UnreadableError if it hedges, wavers or does not say.

    graded: it judges a piece of work, so "Yes, it is wrong" contradicts itself. Otherwise it answers
        any question, which may have been "Is it wrong?".
    """
    clauses = list(_clauses(_as_prose(answer_of(to_text(reply)), graded)))
    cues = [cue for clause, after in clauses for cue in _cues(clause, after)]
    if not graded:  # "The login failed" answers no question
        cues = [cue for cue in cues if cue.whole]
    if any(after == "contrast" for _, after in clauses):
        # "The first step is correct, but" and "Looks good, but" have passed nothing yet.
        cues = [cue for cue in cues if not cue.value or (cue.whole and not cue.is_impression)]
    if not (cues or graded) and clauses and _DENIAL.search(clauses[0][0]):
        cues = [_Cue(False)] * (len(clauses) == 1 or clauses[0][0].startswith("not "))  # "Not yet, go on."
    verdict = _weigh(cues, graded)
    if verdict is None or (graded and _is_belied(verdict, cues, [clause for clause, _ in clauses])):
        raise UnreadableError(_COMPLAINT)
    return verdict


def _weigh(cues: list[_Cue], graded: bool) -> bool | None:
    if headed := [cue for cue in cues if cue.after == "heading"]:
        return headed[-1].value
    if not graded and any(cue.is_answer for cue in cues):
        cues = [cue for cue in cues if cue.is_answer or cue.value is None or cue.after == "conclusion"]
    main = [cue for cue in cues if cue.whole] or cues
    if not main:
        return None
    last = main[-1]
    if last.whole and last.after == "conclusion" and (graded or last.is_answer):
        return last.value
    if any(cue.value != last.value for cue in main):
        return None
    # A pass must stand unopposed, while a fail may grant that some part is right.
    opposed = [cue for cue in cues if cue.value is False]
    if last.value and any(cue.after == "contrast" or all(each.is_answer for each in main) for cue in opposed):
        return None
    return last.value


def _is_belied(verdict: bool, cues: list[_Cue], clauses: list[str]) -> bool:
    """Whether the reasons point away from a verdict that rests on a bare yes or no, or on a part's grade."""
    if any(cue.after == "heading" or (cue.whole and not cue.is_answer) for cue in cues):
        return False
    for clause in clauses:
        if fault := _FAULT.search(clause):
            if bool(_NEGATION.search(clause[: fault.start()])) != verdict:
                return True
        elif verdict and _DENIAL.search(clause):
            return True
    return False


def _as_prose(text: str, graded: bool) -> str:
    """Lower case, with each JSON object replaced by its verdict, and with longer quotations left out."""
    pieces, position = [], 0
    for start, end, value in json_spans(text):
        pieces += [text[position:start], f"\n{_field(value, graded) if isinstance(value, dict) else ''}\n"]
        position = end
    prose = unicodedata.normalize("NFKC", "".join([*pieces, text[position:]])).casefold().replace("’", "'")
    prose = re.sub(r'(?<=\w )["“][^"”\n]*[ .,!][^"”\n]*["”]', "it", prose)
    prose = re.sub(r'[*_`"“”#\[\]]|</?\w+>', " ", prose)
    prose = prose.replace("anything but", "not")
    # In "Correct: no" and "Passed: 0/3", the first word only names the field.
    prose = re.sub(rf"\b(?:{_GOOD}) *[:=] *(?=[\d/.%]+ *(\n|$))", "", prose)
    return re.sub(rf"\b(?:{_GOOD}) *[:=] *(?=(yes|no|true|false) *([.,;!\n]|$))", "verdict: ", prose)


def _field(fields: dict[str, Any], graded: bool) -> str:
    fields = {name.lower(): field for name, field in fields.items() if isinstance(field, bool | str)}
    names = [name for name in _FIELDS if name in fields]
    if not (names or graded):  # {"is_spam": true} answers its question, but is no grade
        names = [name for name, field in fields.items() if isinstance(field, bool)]
    names = names or [name for name in _LOOSE_FIELDS if name in fields][:1]
    return "\n".join(str(fields[name]) for name in names)


def _clauses(prose: str) -> Iterator[tuple[str, str]]:
    """Each statement, with what leads up to it."""
    pieces, after = _BREAK.split(prose), ""
    for piece, end in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        clause = " ".join(undecorated(piece).split())
        if _HEADING.fullmatch(clause):
            after = "heading"
        elif clause:
            if end != "?":
                yield clause, after
            after = after if after == "contrast" and end not in ".!?\n" else ""
        if end in _CONCLUDING:
            after = "conclusion"
        elif end in _CONTRASTING:
            after = "contrast"


def _cues(clause: str, after: str) -> Iterator[_Cue]:
    if (yes := _YES.fullmatch(clause)) or _NO.fullmatch(clause):
        yield _Cue(bool(yes), is_answer=True, after=after)
        return
    if after == "contrast" and re.fullmatch(r"it( is not| isn't|'s not)", clause):
        yield _Cue(False, after=after)
    grades = list(islice(_GRADE.finditer(clause), 10))  # a model in a loop may repeat one without end
    answer = _ANSWER_IN_PROSE.search(clause)
    if _HEDGE.fullmatch(clause) or (_HEDGE.search(clause) and (grades or answer or _DENIAL.search(clause))):
        yield _Cue(None, after=after)
        return
    if answer:
        yield _Cue(answer[answer.lastgroup or 0] == "yes", is_answer=True, after=after)
    for grade in grades:
        before, rest = clause[: grade.start()], clause[grade.end() :].strip()
        good, negated = bool(grade["good"]), bool(_NEGATION.search(before))
        describes_noun = (
            rest and re.search(r"\b(the|an?) $", before) and not re.search(r"\bis (not )?\w+ $", before)
        )
        # "Correct the title" and "Correct answer is B" grade nothing, and "not wrong" is no pass.
        if describes_noun or (rest and not before and grade[0] in ("correct", "true", "pass", "accept")):
            continue
        if (negated and not good) or (_CONDITION.search(clause) and not negated):
            continue
        whole = bool(_SUBJECT.fullmatch(before)) and (not rest or negated or not before)
        if negated and not whole and re.search(r"\b(is|are|was) (\w+ly )?$", before):
            continue  # in "The answer with no units is correct", something else is denied
        if good and (_TALLY.search(clause) or (not whole and _IN_PASSING.search(clause))):
            continue
        led_by = "heading" if "verdict is" in before else after
        yield _Cue(
            good and not negated,
            whole=whole,
            is_impression=grade[0].startswith(("looks", "lgtm")),
            after=led_by,
        )
