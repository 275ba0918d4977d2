from tests.configs import config, integration


def test_the_decision_is_a_table_and_nothing_is_sent(llmrix, upstream):
    prices = {"input-cost-per-million": 0.5, "output-cost-per-million": 2}
    integrations = {
        "small": integration(upstream, model={"max-input-tokens": 5, "priority": 1}),
        "paid": integration(upstream, model={"priority": 3, **prices}),
        "gpu": integration(upstream, model={"priority": 2}),
    }
    result = llmrix("explain", config(integrations), "word " * 20)

    assert result.exit_code == 0
    assert result.lines[0].startswith("Route general, strategy priority")
    assert result.lines[-3:] == [
        "gpu/m selected 2 - ? / ?",
        "paid/m fallback 1 3 - 0.5 / 2",
        "small/m excluded: context-window 1 5 ? / ?",
    ]
    assert not upstream.requests


def test_a_route_that_cannot_serve_fails_with_its_reasons(llmrix, upstream):
    embedder = integration(upstream, model={"operations": ["embeddings"]})
    settings = config({"a": integration(upstream), "e": embedder})
    settings["routes"]["vectors"] = {"models": ["e/m"]}
    result = llmrix("explain", settings, "Hi", "--route", "vectors")

    assert result.exit_code == 1
    assert "e/m excluded: missing-chat-capability 100 - ? / ?" in result.lines
    assert "a/m" not in result.output


def test_an_unknown_route_is_one_line(llmrix, upstream):
    result = llmrix("explain", config({"a": integration(upstream)}), "Hi", "--route", "genral")
    assert (result.exit_code, len(result.lines)) == (1, 1)
    assert "Did you mean 'general'?" in result.stderr


def test_names_stay_text(llmrix, upstream):
    settings = config({"a": integration(upstream, model={"name": "[/bold]:smile:\x1b[2J"})})
    for result in (llmrix("explain", settings, "[/]"), llmrix("check", settings)):
        assert result.exit_code == 0
        assert r"a/[/bold]:smile:\x1b[2J" in result.output
        assert "\x1b" not in result.output


def test_a_name_that_the_terminal_cannot_encode_is_spelt_out(llmrix, upstream):
    settings = config({"café": integration(upstream)})
    assert r"caf\xe9/m" in llmrix("explain", settings, "Hi", charset="ascii").output
