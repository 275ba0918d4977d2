"""A remote router answers as a local one with the gateway's settings does."""

import pytest

from llmrix_core import JobNotFoundError, JobOutcomeUnknownError, RoutingHints
from tests.configs import tool
from tests.core.media_upstream import PNG, WAV, binary, images, job
from tests.upstream import ROLE, answer, delta, failure, hang, stream, tool_call, whole

NAMED = RoutingHints(attributes={"request_id": "r-1"})


def account(reply):
    cost = reply.cost_usd and round(reply.cost_usd, 12)
    return reply.target, reply.attempts, reply.request_id, reply.usage, cost


def test_a_chat_has_the_gateways_account_of_it(alike, ask, a):
    a.always(answer("Rain", reasoning="Hmm", tool_calls=[tool_call("f", {"city": "Oslo"})]))

    def scenario(router):
        reply = ask(router, tools=[tool("f")], hints=NAMED, max_tokens=9)
        return account(reply), reply.message, reply.finish_reason, a.chats[-1]

    (target, _, request_id, _, cost), *_ = alike(scenario)
    assert (target, request_id, cost) == ("one/m", "r-1", 2e-5)


def test_the_gateways_failover_is_counted(alike, ask, a):
    a.always(failure(500))
    found = alike(lambda router: account(ask(router, route="backed", hints=NAMED)))
    assert found[:2] == ("spare/m", 3)


def test_metadata_is_the_gateways(alike, ask):
    metadata = alike(lambda router: ask(router, route="panel").metadata)
    assert len(metadata["fugu.turns"]) == 2


def test_events_share_the_gateways_request_id_and_stats_its_cost(remote):
    seen = []
    remote.subscribe(seen.append)
    reply = remote.chat("Hi")
    assert {event.request_id for event in seen} == {reply.request_id}
    assert remote.stats()[reply.via].cost_usd == reply.cost_usd == 2e-5


def test_an_id_that_fits_no_header_is_replaced_by_the_gateways(remote):
    reply = remote.chat("Hi", hints=RoutingHints(attributes={"request_id": "é\r\n"}))
    assert len(reply.request_id) == 32


def test_a_stream_left_early_knows_its_target(alike, a):
    a.always(stream(ROLE, delta(content="One"), then=hang))

    def scenario(router):
        with router.stream("Hi", hints=NAMED) as chunks:
            next(chunks)
        return chunks.reply.text, account(chunks.reply)

    assert alike(scenario) == ("One", ("one/m", 1, "r-1", None, None))


@pytest.mark.parametrize(
    "hints",
    [
        {"allowed_models": "spare/m"},
        {"denied_models": "one/m"},
        {"require": "code"},
        {"input_tokens": 5000},
    ],
)
def test_the_gateway_judges_hints(alike, hints):
    reply = alike(lambda r: r.chat("Hi", route="backed", hints=RoutingHints(**hints)).target)
    assert reply == "spare/m"


def test_a_budget_and_an_image_reach_a_target_that_fits(alike):
    seeing = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    hints = RoutingHints(max_cost_usd=1)
    assert alike(lambda r: r.chat(seeing, route="backed", hints=hints).target) == "one/m"


def test_embeddings_and_rerank(alike):
    def scenario(router):
        vectors = router.embed(["a", "bb", "ccc"], hints=NAMED)
        batched = router.embed(["a", "bb", "ccc"], hints=NAMED, batch_size=2)
        ranked = router.rerank("q", ["a", "ccc", "bb"], route="vectors", top_n=2, hints=NAMED)
        return vectors.vectors, ranked.results, [*map(account, (vectors, batched, ranked))]

    vectors, _, accounts = alike(scenario)
    assert vectors == [[1, 1], [2, 1], [3, 1]]
    assert accounts[0][::4] == ("vectors/m", 3e-6)


def test_the_batches_of_a_rerank_keep_to_one_of_the_gateways_models(remote, a, b):
    remote.rerank("q", list("abcd"), route="rankers", batch_size=1)
    assert sorted(len(replica.bodies("/rerank")) for replica in (a, b)) == [0, 4]


def test_audio_and_images(alike, a):
    usage = {"type": "tokens", "input_tokens": 3, "output_tokens": 4, "total_tokens": 7}

    def scenario(router):
        a.requests.clear()
        heard = whole({"text": "Hei", "usage": usage})
        a.script(heard, heard, binary(WAV, "audio/wav"), images(), images())
        replies = [
            router.transcribe(WAV, hints=NAMED, timestamp_granularities=["word"], temperature=0.5),
            router.translate(WAV, hints=NAMED),
            router.speak("Hi", voice="alloy", hints=NAMED),
            router.generate_image("A fox", hints=NAMED),
            router.edit_image([PNG, PNG], "Redder", PNG, hints=NAMED, n=1),
        ]
        content = replies[0].text, replies[2].content, replies[4].images
        return [*map(account, replies)], content, [(r.path, r.body) for r in a.requests]

    accounts, content, _ = alike(scenario)
    assert accounts[0][::4] == ("studio/m", 1.1e-5)
    assert content[:2] == ("Hei", WAV)


def test_a_video_id_works_from_another_client(connect, gateway, nobody, a):
    a.script(job(), job(status="completed"), binary(b"mp4", "video/mp4"), job("video_2"), job())
    made = connect().create_video("A fox", {"image_url": "data:,"}, seconds="4")
    other = connect([nobody, gateway.root])
    assert (made.target, other.get_video(made.id).status) == ("studio/m", "completed")
    assert other.video_content(made.id, variant="thumbnail").content == b"mp4"
    assert a.requests[-1].path == "/v1/videos/video_1/content?variant=thumbnail"
    assert other.remix_video(made.id, "Redder").id != made.id
    assert gateway.get(f"/v1/videos/{made.id}").json()["id"] == made.id
    a.script(whole({"deleted": True}))
    assert other.delete_video(made.id).status == "deleted"


def test_a_video_is_its_tenants_alone(alike, a):
    a.always(job())

    def scenario(router):
        made = router.create_video("A fox", hints=RoutingHints(tenant="acme"))
        for job_id, tenant in [(made.id, "globex"), (made.id, None), ("../models", "acme")]:
            with pytest.raises(JobNotFoundError):
                router.get_video(job_id, hints=RoutingHints(tenant=tenant))
        return router.get_video(made.id, hints=RoutingHints(tenant="acme")).status

    assert alike(scenario) == "queued"


def test_a_job_that_may_have_started_is_sent_once(remote, a):
    a.always(failure(500))
    with pytest.raises(JobOutcomeUnknownError):
        remote.create_video("A fox")
    assert len(a.requests) == 1


def test_feedback_reaches_the_gateway_and_is_its_tenants_alone(alike):
    def scenario(router):
        reply = router.chat("Hi", route="learner", hints=RoutingHints(tenant="acme"))
        tenants = "globex", None, "acme", "acme"
        return [router.feedback(reply.request_id, 1, tenant=tenant) for tenant in tenants]

    assert alike(scenario) == ["unknown", "unknown", "counted", "duplicate"]


def test_an_explanation_names_a_bandits_context(alike):
    assert alike(lambda router: router.explain("Hi", route="learner").insight.context) is not None
