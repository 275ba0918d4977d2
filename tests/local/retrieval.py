"""What both frameworks' tests retrieve from, and the real models that they do it with."""

from tests.local.client import CHAT, EMBEDDER, RERANKER

FACTS = [
    "Bees make honey from the nectar of flowers.",
    "The village of Eldermoor holds its market on Thursdays.",
    "The lighthouse of Eldermoor is painted green.",
    "Lighthouses guide ships at night.",
]
_MODELS = {"chat": CHAT, "embeddings": EMBEDDER, "rerank": RERANKER}
_LISTED = [{"name": name, "operations": [operation]} for operation, name in _MODELS.items()]
EVERY_OPERATION = {
    "default-route": "chat",
    "integrations": {"local": {"provider": "local", "models": _LISTED}},
    "routes": {route: {"models": [f"local/{name}"]} for route, name in _MODELS.items()},
}
