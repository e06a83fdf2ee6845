"""Further keywords go to the model, so one that was meant for agentlab would be sent to a provider, or dropped."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

_PLACES = {
    "Give it to configure().": "cache_mode runs max_concurrency requests_per_minute retries progress on_result",
    "Give it to run() or configure().": "budget",
    "Give it to run().": "raises",
    "Give it to an Agent.": "instructions system_message handoffs output_type ignore_trigger_prompt max_turns "
    "nearest",
    "Give it to the Agent or the pattern.": "name description",
    "Give it to a Tool or an MCPServer.": "approve",
    "Give it to a pattern with a quorum, such as MoA.": "min_success proposers aggregator synthesizer",
    "Give it to a Supervisor or a loop.": "max_iterations workers",
    "Give it to a Router.": "classifier default",
    "Give it to a Router or an Agent.": "embedder examples",
    "Give it to a Session.": "policy history window",
    "Give it to a Refine or a loop.": "max_rounds until",
    # What other frameworks call our arguments
    "Use the instructions= of an Agent.": "system_prompt sys_prompt system_instruction instruction role goal "
    "backstory",
    "Use the output_type= of an Agent.": "result_type response_model output_schema output_pydantic "
    "output_json output_format output_parser output_model structured_output",
    "Use the max_turns= of an Agent.": "max_iter max_iters max_steps recursion_limit tool_call_limit "
    "max_consecutive_auto_reply",
    "Use the tools= of an Agent.": "mcp_servers toolsets toolkits plugins retriever",
    "Use the handoffs= of an Agent.": "allow_delegation sub_agents managed_agents",
    "Use the examples= of an Agent.": "demos demonstrations few_shot few_shots fewshot few_shot_examples shots "
    "exemplars example example_messages trainset",
    "Put it in the instructions, or in the input.": "persona expected_output prompt_template system_template "
    "additional_context knowledge knowledge_sources signature",
    "Give it to the function, with functools.partial.": "deps deps_type dependencies",
    "Check it in a step before or after the agent.": "input_guardrails output_guardrails guardrail "
    "output_validators",
    "Use the on_result= or progress= of configure(), or stream().": "verbose hooks step_callback middleware",
    "Use the timeout= of an Agent.": "max_execution_time",
    "Use the description= of an Agent.": "handoff_description",
    "Use a Session.": "memory chat_history message_history checkpointer",
    "Use a Human.": "human_input_mode",
    "Use the requests_per_minute= of configure().": "max_rpm",
    "Use model=, with its options as further keywords.": "llm llm_config model_client model_name model_settings",
}
_REMEDIES = {name: remedy for remedy, names in _PLACES.items() for name in names.split()}
# Real options that are spelled nearly like an argument of ours.
_LOOK_ALIKES = frozenset(
    {"models", "model_id", "max_retries", "num_retries", "max_tokens", "timeout", "api_base"}
)


def check_model_options(owner: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Refuse a keyword that belongs elsewhere, or is a slip for one of the owner's own arguments."""
    own = inspect.signature(owner).parameters.keys() - {"model_options"} if options else set()
    for name, value in options.items():
        remedy = _REMEDIES.get(name) or _REMEDIES.get(f"{name}s")
        if name == "cache" and not isinstance(value, Mapping):  # a dict is litellm's option
            remedy = "Give it to configure()."
        if name not in _LOOK_ALIKES and (close := difflib.get_close_matches(name, own, n=1, cutoff=0.85)):
            remedy = f"Did you mean {close[0]!r}?"
        if remedy:
            raise TypeError(
                f"{owner.__name__} takes no {name}=, and it is no model option. {remedy} "
                f"If your server does expect such a field, pass extra_body={{{name!r}: ...}}."
            )
