"""Finds the token at which an old window goes stale, with the server's own chat template."""

import copy
import inspect
from typing import Any

from llmrix_core.vllm_plugin.protocol import BadReleaseError, Release


class WindowRenderer:
    def __init__(self, state: Any) -> None:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

        self._parse = ChatCompletionRequest.model_validate
        self._render_chat = state.online_renderer.render_chat
        # A changed signature would otherwise pass for a client's bad window.
        inspect.signature(self._render_chat).bind(None, skip_mm_cache=True)

    async def find_cut(self, window: dict[str, Any], release: Release) -> tuple[list[int], int]:
        """The window's tokens, and how many of them stay."""
        tokens = await self._tokens(window)
        if release.message_index == 0:
            return tokens, 0
        marked = await self._tokens(_marked(window, release))
        pairs = enumerate(zip(tokens, marked, strict=False))
        return tokens, next((at for at, (old, new) in pairs if old != new), len(tokens))

    async def _tokens(self, window: dict[str, Any]) -> list[int]:
        try:
            # Rendering edits the messages in place.
            request = self._parse(copy.deepcopy(window))
            # The engine never gets this prompt, so the media cache must not record it as sent.
            _, (prompt,) = await self._render_chat(request, skip_mm_cache=True)
            return list(prompt["prompt_token_ids"])
        except Exception as error:
            # vLLM's own message may quote the prompt.
            raise BadReleaseError(
                f"the old window is not a chat that this server takes ({type(error).__name__}). "
                "Is it longer than the context?"
            ) from None


def _marked(window: dict[str, Any], release: Release) -> dict[str, Any]:
    """The window with its first stale message and tool changed.

    Cutting the lists there would be simpler, but many templates refuse half a conversation, or
    render its last turns differently.
    """
    marked = copy.deepcopy(window)
    if release.message_index is not None:
        marked["messages"][release.message_index]["content"] = "§"
    if release.tool_index is not None:
        marked["tools"][release.tool_index]["function"] = {"name": "_"}
        if isinstance(marked.get("tool_choice"), dict):
            marked["tool_choice"] = "required"
    return marked
