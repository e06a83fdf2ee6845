"""The mistral.rs engine. It runs safetensors as they are, so it takes the models that cannot be converted."""

import json
import secrets
import threading
from pathlib import Path
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.models.base import OnText, Reply
from agentlab.models.local.chat_format import ChatFormat, steers
from agentlab.models.local.engine import Engine, Job, environment, threads
from agentlab.models.native import exiting, native_call

_STARTING_POINTS = 16  # each costs a token's time at loading


class MistralRs(Engine):
    def __init__(self, name: str, folder: Path) -> None:
        parameters = sum(file.stat().st_size for file in folder.glob("*.safetensors")) // 2
        super().__init__(name, parameters, _chat_format(folder))
        config = json.loads((folder / "config.json").read_bytes())
        if isinstance(config.get("eos_token_id"), int):
            self.end_token = config["eos_token_id"]
        quiet = {"RUST_LOG": "off", "CANDLE_BARRIER_POOL_SPIN_LIMIT": "3000"}
        with native_call(), environment(CANDLE_NUM_THREADS=str(threads()), **quiet):
            import mistralrs

            self._library: Any = mistralrs
            # Half precision reads a prompt faster, but where memory is slow it writes at half the
            # speed of 8 bits, which only a tiny model can afford. Other families overflow in it.
            self._runner = self._start(str(folder), half=self.tiny and config["model_type"] == "llama")

    def _start(self, folder: str, *, half: bool) -> Any:
        library = self._library
        runner = library.Runner(
            library.Which.Plain(folder, dtype=library.ModelDType.F16 if half else library.ModelDType.Auto),
            in_situ_quant=None if half else "Q8_0",
            max_seqs=1,  # batches crash on a CPU
            prefix_cache_n=0,  # on a CPU it never evicts, and grows by 20 MB with each request
            token_source="none",
        )
        # Its thread pools start with the first request, which therefore must see our environment.
        # Its sampler has a fixed seed: a random number of draws keeps a new kernel from repeating the last.
        draws = 2 + secrets.randbelow(_STARTING_POINTS)
        runner.send_completion_request(
            library.CompletionRequest("1, 2, 3,", model="default", max_tokens=draws, temperature=0.5)
        )
        return runner

    def _write(self, job: Job, on_text: OnText, stop: threading.Event) -> Reply:
        """`stop` is heeded at each token, so not while the prompt is being read."""
        if "seed" in job.options:
            raise ModelError(
                f"{self.name} runs on mistral.rs, which has no option 'seed'. For repeatable replies, use "
                "a GGUF file of this model, temperature=0 or a cache."
            )
        options = dict(job.options)
        options["stop_seqs"] = options.pop("stop", None)
        options["enable_thinking"] = job.thinking
        if job.grammar:
            options |= {"grammar_type": "lark", "grammar": job.grammar}
        reply = Reply(cost=0.0)
        try:
            request = self._library.ChatCompletionRequest(
                job.messages, model="default", stream=True, **options
            )
            for chunk in self._runner.send_chat_completion_request(request):
                if stop.is_set() or exiting.is_set():
                    break  # dropping the stream ends the generation
                choice = chunk.choices[0]
                reply.thinking += choice.delta.reasoning_content or ""
                if piece := choice.delta.content:
                    reply.text += piece
                    on_text(piece)
                reply.truncated = choice.finish_reason == "length"
                if usage := chunk.usage:
                    reply.tokens_in, reply.tokens_out = usage.prompt_tokens, usage.completion_tokens
        except Exception as error:
            raise self._explain(
                str(error).strip().partition("\n")[0]
            ) from None  # a Rust backtrace may follow
        return reply

    def _explain(self, cause: str) -> ModelError:
        if "sequence length is greater" in cause:
            return self._too_long(self._runner.max_sequence_length())
        return self._refused(cause)


def _chat_format(folder: Path) -> ChatFormat:
    added = json.loads((folder / "tokenizer.json").read_bytes()).get("added_tokens", ())
    control = [each["content"] for each in added if steers(each["content"], special=each["special"])]
    files = [folder / "tokenizer_config.json", *folder.glob("chat_template.*")]
    template = "".join(file.read_text("utf-8") for file in files)
    return ChatFormat(template, control, takes_variables=False)
