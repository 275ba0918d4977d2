"""A causal language model, and the conversion between its KV state and cache blocks."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from llmrix_core.local._files import max_length, read_weights
from llmrix_core.local._prompt import Template


class ChatModel:
    def __init__(self, name: str) -> None:
        self.max_length = max_length(name)
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not self._tokenizer.chat_template:
            raise ValueError("it has no chat template")
        self.template = Template(self._tokenizer)
        self.network = read_weights(AutoModelForCausalLM, name)
        ends = self.network.generation_config.eos_token_id
        self.end_tokens = {self._tokenizer.eos_token_id, *(ends if type(ends) is list else [ends])}
        # A model whose state is not plain keys and values fails here, not in a request.
        state = self.resume([])
        self.advance(state, [0])
        self.copy_block(state, 0, 1)

    def decode(self, tokens: list[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(tokens, **options))

    def advance(self, state: Any, tokens: list[int]) -> Tensor:
        """Add the tokens to the state, and return the logits of the next one."""
        output = self.network(torch.tensor([tokens]), cache=state, use_cache=True, logits_to_keep=1)
        logits: Tensor = output.logits[0, -1]
        return logits

    @staticmethod
    def resume(blocks: list[Tensor]) -> Any:
        # Given no config, sliding-window layers keep every position too, as blocks need.
        state = DynamicCache()
        if blocks:
            for layer, (keys, values) in enumerate(torch.cat(blocks, dim=-2)):
                state.update(keys, values, layer)
        return state

    @staticmethod
    def copy_block(state: Any, start: int, end: int) -> Tensor:
        """[layer, key or value, 1, head, token, dimension], in storage of its own."""
        halves = [half for layer in state.layers for half in (layer.keys, layer.values)]
        block = torch.stack([half[..., start:end, :] for half in halves])
        return block.view(-1, 2, *block.shape[1:])
