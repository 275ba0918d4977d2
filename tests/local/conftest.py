import pytest

from llmrix_core.local import LocalEngine

from .client import CHAT, EMBEDDER, RERANKER, Client


@pytest.fixture
def start():
    """Starts engines, each with a client, and stops them after the test."""
    clients = []

    def start(**options):
        models = {"chat": [CHAT], "embeddings": [EMBEDDER], "rerank": [RERANKER]}
        clients.append(Client(LocalEngine(**models | options).start()))
        return clients[-1]

    yield start
    for client in clients:
        client.http.close()
        client.engine.stop()


@pytest.fixture
def client(start):
    return start()
