"""Does a converted model agree with the original under transformers?

    uv run --with torch --with transformers python benchmarks/local_conversion.py [MODEL ...]

The converted model answers each prompt at temperature 0. The original, in 16 bits, then reads the prompt and that
answer, and says at each place which token it would have written. The prompts are model-written.
It downloads each model, needs 9 GB of memory, and takes a few minutes for each.
"""

import math
import statistics
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from agentlab.models import hub
from agentlab.models.local import loading
from agentlab.models.local.llama_cpp import LlamaCpp

MODELS = ["local/smollm3", "local/granite"]
TOKENS = 20
PROMPTS = [
    "Why is the sky blue?",
    "A crate holds 1234 nails.  56 crates hold how many?",
    "Write a Python function that reverses a string.\n\n\tdef reverse(text):\r\n",
    "Übersetze ins Englische: „Zoë zahlt 12,50 € für Käse.“",
    "用一句话介绍北京。🦆",
    "I'LL be late, they've moved the 09:45 train. Write my boss a short note.",
    'Give JSON with the city and the year: {"text": "Founded in Lyon, 1987"}',
    "Order 5790 was charged twice to card 4242. Which order is it, and what went wrong?",
]


def compare(name: str) -> list[str]:
    engine, folder = loading.load(hub.full_name(name)), hub.locate(name)
    if not isinstance(engine, LlamaCpp):
        sys.exit(f"{name} is not converted.")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    original = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    split_alike, ranks, gaps = 0, [], []
    for text in PROMPTS:
        messages = [{"role": "system", "content": "Be helpful."}, {"role": "user", "content": text}]
        tokens = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=False, return_dict=False
        )
        asked = {"messages": messages, "chat_template_kwargs": {"enable_thinking": False}, "max_tokens": 1}
        count = engine.server().handle_chat_completions(asked)["usage"]["prompt_tokens"]
        # The engine takes over from that prompt all that has the same tokens, which must be all but the last.
        reply = engine.server().handle_completions(
            {"prompt": tokens, "max_tokens": TOKENS, "temperature": 0, "n_probs": 1}
        )
        split_alike += count == len(tokens) == reply["timings"]["cache_n"] + 1
        written: list[dict[str, Any]] = reply["choices"][0]["logprobs"]["content"]
        if (
            len(written) != reply["usage"]["completion_tokens"]
        ):  # it reports no token that is half a character
            written = []
        with torch.inference_mode():
            logits = original(torch.tensor([tokens + [each["id"] for each in written]])).logits[0]
        for each, odds in zip(written, logits[len(tokens) - 1 :].float().softmax(-1), strict=False):
            ranks.append(int((odds > odds[each["id"]]).sum()))
            gaps.append(abs(float(odds[each["id"]]) - math.exp(each["logprob"])))
    first, among_three = (f"{sum(rank < top for rank in ranks)} of {len(ranks)}" for top in (1, 3))
    return [name, f"{split_alike} of {len(PROMPTS)}", first, among_three, f"{statistics.mean(gaps):.3f}"]


if __name__ == "__main__":
    print(
        "| model | same prompt tokens | same next token | among the first three | mean gap in probability |"
    )
    print("|---" * 5 + "|")
    for model in sys.argv[1:] or MODELS:
        print(f"| {' | '.join(compare(model))} |", flush=True)
