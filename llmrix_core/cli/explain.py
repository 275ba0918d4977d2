"""`llmrix explain`: one routing decision, as a table."""

from pathlib import Path

from llmrix_core.cli.console import print_table, say
from llmrix_core.cli.logs import shown_warnings
from llmrix_core.engine.placement import Explanation
from llmrix_core.router import Router
from llmrix_core.wire.prompt import read_prompt


def run_explain(path: Path, prompt: str, route: str | None) -> bool:
    """Returns whether any target would get the prompt."""
    with shown_warnings(), Router.from_file(path) as router:
        decision = router.explain(prompt, route=route)
    tokens = read_prompt(prompt, None).tokens
    say(f"Route {decision.route}, strategy {decision.strategy}, input tokens about {tokens}")
    if (insight := decision.insight) is not None:
        if scores := ", ".join(f"{name} {s:.2f}" for name, s in insight.topic_scores.items()):
            say(f"Topic {insight.topic or '(none scores enough)'}: {scores}")
        if insight.context:
            say(f"Context {insight.context}")
    rows = []
    for target_id in dict.fromkeys([*decision.eligible, *decision.excluded]):
        model = router.targets[target_id].model
        prices = (model.input_cost_per_million, model.output_cost_per_million)
        price = " / ".join("?" if usd is None else f"{usd:g}" for usd in prices)
        verdict = _verdict(decision, target_id)
        rows.append((target_id, verdict, model.priority, model.max_input_tokens, price))
    print_table(("Target", "Decision", "Priority", "Max input", "USD/M in / out"), rows)
    if decision.selected is None:
        say("\nNo target of the route can serve this prompt.", "red")
    return decision.selected is not None


def _verdict(decision: Explanation, target_id: str) -> str:
    reason = decision.excluded.get(target_id)
    if target_id != decision.selected:
        return f"excluded: {reason}" if reason else f"fallback {decision.eligible.index(target_id)}"
    if reason:
        return f"selected as a probe ({reason})"
    return "selected (pinned)" if target_id == decision.pinned else "selected"
