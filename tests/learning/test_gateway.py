from tests.learning.pools import bandit_config, learnt
from tests.server.gateway import HI, Gateway


def test_callers_rate_only_their_own_answers_though_their_ids_are_the_same(
    open_router, upstream, deploy
):
    data = bandit_config(upstream, upstream, state=deploy("standalone").state())
    keys = {name: {"key": name, "tenant": "acme"} for name in ("ann", "bob", "eve")}

    with Gateway(data | {"http": {"auth": {"keys": keys}}}) as gateway:

        def rate(key, reward, request_id="1"):
            body = {"request_id": request_id, "reward": reward}
            return gateway.post("/v1/feedback", body, key)

        gateway.chat("ann", {"x-request-id": "1"})
        gateway.chat("bob", {"x-request-id": "1"}, stream=True)
        assert rate(None, 1).status_code == 401
        assert rate("eve", 1).json()["error"]["code"] == "request_not_found"
        for reward in (2, "1", None):
            assert rate("ann", reward).json()["error"]["param"] == "reward"
        outcomes = [
            rate(*given).json()["outcome"] for given in (("ann", 1), ("bob", 0.25), ("ann", 0))
        ]
        assert outcomes == ["counted", "counted", "duplicate"]
        assert learnt(open_router(data)) == {"": {"a/m": (1, 0, 1, 1), "b/m": (1, 0, 1, 0.25)}}

        given_id = gateway.chat("eve").headers["x-request-id"]
        assert rate("eve", 1, given_id).json()["outcome"] == "counted"
        explained = gateway.post("/v1/explain", {"messages": HI}, "eve").json()
        assert (explained["selected"], explained["context"]) == ("a/m", "")
        assert "answers" not in str(explained)
