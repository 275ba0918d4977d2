import pytest

from llmrix_llamaindex import KVCacheCallbackHandler, LLMRix
from tests.configs import integration
from tests.llamaindex.scenarios import SCENARIOS, Stage


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("streamed", [False, True], ids=["invoked", "streamed"])
@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_no_release_is_wrong_and_none_is_missed(
    route, upstream, scenario, streamed, is_async
):
    model = {"max-input-tokens": 8000, "features": ["streaming", "tools"]}
    router = route({"gpu": integration(upstream, provider="vllm", model=model)})
    handler = KVCacheCallbackHandler(router)
    stage = Stage(LLMRix(router=router), upstream, handler, streamed, is_async)

    expected = await scenario(stage)

    assert stage.releases == expected
    assert len(handler.releases) == len(expected)
    # No id was passed by hand, yet each call, side calls too, has the memory's session and tenant.
    assert all(chat.keys() >= {"session_id", "cache_salt"} for chat in upstream.chats)
    assert any(chat.get("stream") for chat in upstream.chats) == streamed
