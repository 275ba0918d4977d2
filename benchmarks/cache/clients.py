"""The contenders, each as a chat model over the same replicas."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or importing it fetches a price list.

import litellm
from langchain_core.language_models import BaseChatModel
from langchain_litellm import ChatLiteLLMRouter
from langchain_openai import ChatOpenAI

from llmrix_langchain import ChatLLMRix

MODEL = "small"


class Client:
    """`call` gives the model and the extra arguments for one call of a conversation."""

    def call(self, thread: str) -> tuple[BaseChatModel, dict[str, Any]]:
        raise NotImplementedError

    async def end(self, thread: str) -> None:
        """The peers have no way to say that a conversation is over."""


class AnyReplica(Client):
    """`ChatOpenAI` behind a balancer that knows nothing of conversations."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._models = [ChatOpenAI(model=MODEL, base_url=url, api_key="none") for url in urls]

    def call(self, thread: str) -> tuple[BaseChatModel, dict[str, Any]]:
        return random.choice(self._models), {}


class Pinned(Client):
    def __init__(self, urls: Sequence[str]) -> None:
        settings = {"model": f"hosted_vllm/{MODEL}", "api_key": "none"}
        pool = [{"model_name": MODEL, "litellm_params": settings | {"api_base": u}} for u in urls]
        litellm.callbacks.clear()  # An earlier router's pins would still be followed.
        router = litellm.Router(pool, optional_pre_call_checks=["session_affinity"], timeout=600)
        self._model = ChatLiteLLMRouter(router=router)

    def call(self, thread: str) -> tuple[BaseChatModel, dict[str, Any]]:
        return self._model, {"litellm_metadata": {"session_id": thread}}


class Salted(Pinned):
    """What openJiuwen's protocol amounts to on a server that does not know it."""

    def call(self, thread: str) -> tuple[BaseChatModel, dict[str, Any]]:
        model, arguments = super().call(thread)
        return model, arguments | {"extra_body": {"cache_salt": thread}}


class Ours(Client):
    def __init__(self, urls: Sequence[str]) -> None:
        self._model = ChatLLMRix(model=MODEL, base_url=list(urls), provider="vllm")

    def call(self, thread: str) -> tuple[BaseChatModel, dict[str, Any]]:
        return self._model, {}

    async def end(self, thread: str) -> None:
        await self._model.aend_session(thread)


@dataclass(frozen=True)
class Row:
    name: str
    client: type[AnyReplica | Pinned | Ours]
    in_steps: bool = False
    plugin: bool = False


ROWS = {
    "any": Row("ChatOpenAI on any replica, trim_messages", AnyReplica),
    "pinned": Row("LiteLLM with session affinity, trim_messages", Pinned),
    "salted": Row("The same, with a salt for each conversation", Salted),
    "stepped": Row("LiteLLM with session affinity, our trim_in_steps", Pinned, in_steps=True),
    "stock": Row("LLMRix on stock vLLM", Ours, in_steps=True),
    "plugin": Row("LLMRix with the plugin", Ours, in_steps=True, plugin=True),
}
