"""What each of Fugu's roles is sent.

Every prompt starts with the whole conversation, so a server's cache serves all of them.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from llmrix_core.engine.chat import Chat
from llmrix_core.orchestration.policies import FuguState, Role
from llmrix_core.types.hints import Lane, RoutingHints
from llmrix_core.wire.prompt import read_prompt

# They shape the answer, and would garble a review of it.
_FOR_THE_WORKER = frozenset(
    {
        *("response_format", "structured_outputs", "guided_json", "guided_regex", "guided_choice"),
        *("tool_choice", "parallel_tool_calls", "stop", "logit_bias", "logprobs", "top_logprobs"),
        *("guided_grammar", "json_schema", "grammar", "regex", "ebnf", "function_call"),
        *("prediction", "modalities", "audio"),
    }
)


def chat_for(
    role: Role, asked: Chat, state: FuguState, hints: RoutingHints, accept_token: str
) -> Chat:
    params = {name: value for name, value in asked.params.items() if name != "stream_options"}
    messages, tools, chain = list(asked.messages), asked.prompt.tools, asked.chain
    if instruction := _instruction(role, state, accept_token):
        answer = [] if state.answer is None else [{"role": "assistant", "content": state.answer}]
        messages += [*answer, {"role": "user", "content": instruction}]
    if role != "worker":
        params = _for_a_review(params, has_tools=bool(tools))
        chain = f"{chain.name if isinstance(chain, Lane) else chain}\nfugu:{role}"
    prompt = read_prompt(messages, tools)
    if (given := hints.input_tokens) is not None:
        hints = replace(hints, input_tokens=given + prompt.tokens - asked.prompt.tokens)
    return Chat(asked.tracker, prompt, params, hints, asked.session, chain, streams=False)


def accepts(verdict: str, accept_token: str) -> bool:
    """Models dress the word in Markdown. But "Acceptable answers must..." is no acceptance."""
    opening = rf"[\s*`#\"']*{re.escape(accept_token)}(ed)?(?!\w)"
    # A server with no reasoning parser leaves the thoughts in the text.
    return re.match(opening, verdict.rpartition("</think>")[2], re.IGNORECASE) is not None


def _instruction(role: Role, state: FuguState, accept_token: str) -> str | None:
    if role == "verifier":
        return (
            "Check the answer above. If it is correct and complete, reply with the one word "
            f"{accept_token}. Otherwise start with REJECT, and say what is wrong."
        )
    if role == "thinker":
        task = "plan the answer" if state.answer is None else "say how to improve the answer above"
        notes = f"\n\nNotes so far:\n{state.suggestion}" if state.suggestion else ""
        return f"Do not answer. In a few sentences, {task}.{notes}"
    if state.suggestion is None:
        return None
    return (
        "Answer the request in full, taking these notes into account. Give only the answer, and do "
        f"not mention the notes.\n\nNotes:\n{state.suggestion}"
    )


def _for_a_review(params: Mapping[str, Any], *, has_tools: bool) -> dict[str, Any]:
    kept = {name: value for name, value in params.items() if name not in _FOR_THE_WORKER}
    return kept | {"tool_choice": "none"} if has_tools else kept
