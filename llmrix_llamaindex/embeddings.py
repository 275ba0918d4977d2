"""The routed embedding model."""

from typing import Any, ClassVar, Self

from llama_index.core.base.embeddings.base import BaseEmbedding, Embedding
from llama_index.core.storage.kvstore.types import BaseKVStore
from pydantic import Field, computed_field

from llmrix_llamaindex._routed import Routed


class LLMRixEmbedding(Routed, BaseEmbedding):
    """An embedding model that routes each batch, and never mixes two models' vectors.

        Settings.embed_model = LLMRixEmbedding(router=router, route="embeddings")
        LLMRixEmbedding("intfloat/e5-small-v2", base_url="http://gpu:8000/v1",
                        query_prefix="query: ", text_prefix="passage: ")

    Attributes:
        query_prefix: Put before each query, for models that were trained with one.
        text_prefix: The same for each document.
        dimensions: The vectors' length, for models that can shorten them.
    """

    operation: ClassVar[str] = "embeddings"

    query_prefix: str = ""
    text_prefix: str = ""
    dimensions: int | None = Field(default=None, gt=0)
    # Left in, its contents would be part of the key of an ingestion pipeline's own cache.
    embeddings_cache: Any = Field(default=None, exclude=True, repr=False)

    def __init__(self, model: str | None = None, **fields: Any) -> None:
        named = fields.pop("model_name", None)
        fields.setdefault("additional_kwargs", fields.pop("request_fields", None))  # `from_dict`
        super().__init__(model or (None if fields.get("router") else named), **fields)
        self.model_name = self.model

    @classmethod
    def class_name(cls) -> str:
        """The name that LlamaIndex knows this class by."""
        return "LLMRixEmbedding"

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def request_fields(self) -> dict[str, Any]:
        """What else shapes the vectors. An ingestion pipeline's cache must tell these apart."""
        secret = ("extra_headers", "hints")
        return {name: value for name, value in self.additional_kwargs.items() if name not in secret}

    def get_query_embedding(self, query: str) -> Embedding:
        """A query's vector. It is cached apart from a document with the same text."""
        return BaseEmbedding.get_query_embedding(self._for_queries(), query)

    async def aget_query_embedding(self, query: str) -> Embedding:
        """The async twin of `get_query_embedding`."""
        return await BaseEmbedding.aget_query_embedding(self._for_queries(), query)

    def _get_query_embedding(self, query: str) -> Embedding:
        return self.router.embed(**self._request(self.query_prefix, [query])).vectors[0]

    async def _aget_query_embedding(self, query: str) -> Embedding:
        return (await self.router.aembed(**self._request(self.query_prefix, [query]))).vectors[0]

    def _get_text_embedding(self, text: str) -> Embedding:
        return self._get_text_embeddings([text])[0]

    async def _aget_text_embedding(self, text: str) -> Embedding:
        return (await self._aget_text_embeddings([text]))[0]

    def _get_text_embeddings(self, texts: list[str]) -> list[Embedding]:
        return self.router.embed(**self._request(self.text_prefix, texts)).vectors

    async def _aget_text_embeddings(self, texts: list[str]) -> list[Embedding]:
        return (await self.router.aembed(**self._request(self.text_prefix, texts))).vectors

    def _request(self, prefix: str, texts: list[str]) -> dict[str, Any]:
        prefixed = [prefix + text for text in texts] if prefix else texts
        return self._options({"dimensions": self.dimensions}, {"texts": prefixed})

    def _for_queries(self) -> Self:
        if self.embeddings_cache is None or self.query_prefix == self.text_prefix:
            return self
        cache = _QueryCache(self.embeddings_cache, self.query_prefix)
        return self.model_copy(update={"embeddings_cache": cache})


class _QueryCache:
    """LlamaIndex keys its cache by the text alone, so queries get a collection of their own."""

    def __init__(self, store: BaseKVStore, prefix: str) -> None:
        self._store, self._prefix = store, prefix

    def get(self, key: str, collection: str) -> dict[str, Any] | None:
        return self._store.get(**self._place(key, collection))

    async def aget(self, key: str, collection: str) -> dict[str, Any] | None:
        return await self._store.aget(**self._place(key, collection))

    def put(self, key: str, val: dict[str, Any], collection: str) -> None:
        self._store.put(val=val, **self._place(key, collection))

    async def aput(self, key: str, val: dict[str, Any], collection: str) -> None:
        await self._store.aput(val=val, **self._place(key, collection))

    def _place(self, key: str, collection: str) -> dict[str, str]:
        return {"key": self._prefix + key, "collection": f"query_{collection}"}
