"""Better instructions. The search is the `gepa` library's, and this is its adapter."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch
from gepa.utils.stop_condition import MaxCandidateProposalsStopper, ScoreThresholdStopper

from agentlab.core.step import Step
from agentlab.lab.cases import Case
from agentlab.lab.evaluation.answers import Answer
from agentlab.lab.tuning.examples import calls_of, prompt_in
from agentlab.lab.tuning.trials import Half, Trial
from agentlab.record.text import clip, describe, to_text

Texts = dict[str, str]  # instructions by the member's name

_LONGEST = 4_000  # characters of one input or output that the teacher reads


class Halt(BaseException):
    """Ends the search. gepa would catch an `Exception` of the teacher's, and go on as if nothing had happened."""


class _Silent:
    def log(self, message: str) -> None:
        pass


class _Adapter:
    propose_new_texts = None

    def __init__(self, half: Half, tried: Callable[[Texts, Sequence[Case]], Trial]) -> None:
        self._half, self._tried = half, tried

    def evaluate(self, batch: list[Case], candidate: Texts, capture_traces: bool = False) -> Any:
        trial = self._tried(candidate, batch)
        answers = [trial.answers[case.position] for case in batch]
        return EvaluationBatch(
            outputs=[answer.result.record.output for answer in answers],
            scores=list(map(self._half.score_of, answers)),
            # By position, since gepa may copy them.
            trajectories=[case.position for case in batch] if capture_traces else None,
        )

    def make_reflective_dataset(
        self, candidate: Texts, eval_batch: Any, components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        cases = [self._half.cases[position] for position in eval_batch.trajectories]
        answers = self._tried(candidate, cases).answers
        return {
            name: [
                {
                    "Inputs": clip(prompt_in(call), _LONGEST),
                    "Generated Outputs": clip(call.output or call.error or "", _LONGEST),
                    "Feedback": self._feedback(case, answers[case.position], call.output),
                }
                for case in cases
                for call in calls_of(name, answers[case.position].result.record)[-2:]
            ]
            for name in components_to_update
        }

    def _feedback(self, case: Case, answer: Answer, own: str | None) -> str:
        final = answer.result.record.output
        parts = [f"The run failed: {clip(answer.error, 500)}"] if answer.error else []
        if final is not None and final != own:
            parts.append(f"Later steps made this final answer of it: {clip(final, _LONGEST)}")
        parts.append(f"It scored {self._half.score_of(answer):g}, and higher is better.")
        if case.expected is not None:
            parts.append(f"The right final answer is: {clip(to_text(case.expected), _LONGEST)}")
        return "\n".join(parts)


def rewrite(
    texts: Texts,
    half: Half,
    start: Trial,
    tried: Callable[[Texts, Sequence[Case]], Trial],
    teacher: Step,
    rounds: int,
    seed: int,
) -> None:
    """It blocks. `tried` makes the trials, and so keeps all that the search finds."""

    def ask(prompt: Any) -> str:
        try:
            return str(teacher.run(prompt).output)
        except Exception as error:
            raise Halt(
                f"The teacher failed, which ended the search for instructions. {describe(error)}"
            ) from None

    right, has_top = half.right_rows(start), half.is_right_or_wrong(start)
    if not (wrong := [case for case in half.cases if case.position not in right]):
        return
    stoppers: list[Any] = [MaxCandidateProposalsStopper(rounds * len(texts))]
    adapter: Any = _Adapter(half, tried)
    optimize(
        seed_candidate=texts,
        trainset=wrong,
        valset=list(half.cases),
        adapter=adapter,
        reflection_lm=ask,
        reflection_minibatch_size=min(3, len(wrong)),
        skip_perfect_score=has_top,
        stop_callbacks=stoppers + [ScoreThresholdStopper(1.0)] * has_top,
        logger=_Silent(),
        seed=seed,
    )
