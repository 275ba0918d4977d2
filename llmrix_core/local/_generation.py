"""One reply, computed in short steps so that requests take turns and can be dropped."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from llmrix_core.local._cache import BLOCK_TOKENS, KVCache
from llmrix_core.local._chat_model import ChatModel
from llmrix_core.local._reply import Reply
from llmrix_core.local._requests import ChatRequest, Refusal

_PREFILL_TOKENS = 256
# A small model can repeat itself until its context is full, which takes a CPU many minutes.
_DEFAULT_MAX_TOKENS = 512


class Generation:
    def __init__(self, model: ChatModel, cache: KVCache, request: ChatRequest) -> None:
        self._model, self._cache, self._request = model, cache, request
        self._tokens = model.template.tokens(request.messages, request.tools, reply=True)
        self._prompt_length = len(self._tokens)
        self._max_tokens = _allowance(request, self._prompt_length, model.max_length)
        self._claim = None
        if request.cache_salt:
            self._claim = cache.claim(request.owner, request.prefix_ids()[-1])
        self._random = torch.Generator()
        if request.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed(request.seed % 2**64)
        self._state: Any = None
        self._cached = self._computed = 0
        self.reply = Reply(request.stop, bool(request.tools) and request.tool_choice == "auto")

    @property
    def usage(self) -> dict[str, Any]:
        return {
            "prompt_tokens": self._prompt_length,
            "completion_tokens": len(self._tokens) - self._prompt_length,
            "total_tokens": len(self._tokens),
            "prompt_tokens_details": {"cached_tokens": self._cached},
        }

    def step(self) -> str:
        """Run the model once, and return the text that this adds to the reply, if any."""
        if self._state is None:
            # The last token is always computed, because its logits start the reply.
            blocks = self._cache.lookup(self._request.scope, self._tokens[:-1], self._claim)
            self._state = self._model.resume(blocks)
            self._cached = self._computed = len(blocks) * BLOCK_TOKENS
        pending = self._tokens[self._computed : self._computed + _PREFILL_TOKENS]
        logits = self._model.advance(self._state, pending)
        self._computed += len(pending)
        text = self._append(self._sample(logits)) if self._computed == len(self._tokens) else ""
        # The prompt is stored as it is computed, so a client that leaves does not lose it.
        if self._computed <= self._prompt_length or self.reply.finish_reason:
            copy = partial(self._model.copy_block, self._state)
            self._cache.store(
                self._request.scope, self._tokens[: self._computed], self._claim, copy
            )
        if self.reply.finish_reason:
            self._state = None
        return text

    def _append(self, token: int) -> str:
        self._tokens.append(token)
        generated = self._tokens[self._prompt_length :]
        if token in self._model.end_tokens:
            return self.reply.update(self._model.decode(generated[:-1]), "stop")
        ending = "length" if len(generated) == self._max_tokens else None
        return self.reply.update(self._model.decode(generated), ending)

    def _sample(self, logits: Tensor) -> int:
        if self._request.temperature < 1e-5:
            return int(logits.argmax())
        odds, tokens = (logits / self._request.temperature).softmax(-1).sort(descending=True)
        odds[1:][odds.cumsum(-1)[:-1] >= self._request.top_p] = 0
        return int(tokens[torch.multinomial(odds, 1, generator=self._random)])


def _allowance(request: ChatRequest, prompt_length: int, max_length: int) -> int:
    asked = request.max_completion_tokens or request.max_tokens
    room = max_length - prompt_length
    if (asked or 1) > room:
        raise Refusal(
            400,
            f"This model's maximum context length is {max_length} tokens. The prompt has "
            f"{prompt_length} and the reply needs room for {asked or 1}. "
            "Shorten the prompt or lower max_tokens.",
            "input_tokens" if room < 1 else "max_tokens",
        )
    return asked or min(room, _DEFAULT_MAX_TOKENS)
