"""`llmrix check`: what a file configures, and what is wrong with it."""

import asyncio
from pathlib import Path

from llmrix_core.cli.console import print_table, say
from llmrix_core.cli.logs import held_warnings, shown_warnings
from llmrix_core.cli.probe import Finding, probe_all
from llmrix_core.errors import LLMRixError
from llmrix_core.router import Router


def run_check(path: Path, live: bool, timeout: float) -> bool:
    """Returns whether all is well."""
    with shown_warnings() as warnings:
        router = Router.from_file(path)
    problems = sum(hasattr(warning, "skipped") for warning in warnings)
    # The findings say all that the router's own warnings would.
    with router, held_warnings():
        _summarise(path, router)
        if live:
            problems += _report(asyncio.run(probe_all(router, timeout)))
        if live and router.config.state.mode == "redis":
            problems += not _reaches_redis(router)
    if problems:
        say(f"\n{_count(problems, 'problem')}.", "red")
    else:
        say("\nOK." if live else "\nOK. No server was called; --live does that.", "green")
    return not problems


def _summarise(path: Path, router: Router) -> None:
    config, routes, targets = router.config, router.routes.values(), router.targets.values()
    counts = f"{_count(len(routes), 'route')}, {_count(len(targets), 'target')}"
    say(f"{path}: {counts}, {config.state.mode} state")
    names = {config.default_route: f"{config.default_route} (default)"}
    print_table(
        ("Route", "Strategy", "Targets"),
        (
            (names.get(r.name, r.name), r.strategy_name, ", ".join(t.id for t in r.targets))
            for r in routes
        ),
    )
    rows = []
    for target in targets:
        name = target.name.partition("/")[0]
        given = any(i.base_url for key, i in config.integrations.items() if key.lower() == name)
        url = (
            "embedded" if target.provider.name == "local" and not given else target.server.base_url
        )
        operations = ", ".join(target.model.operations)
        rows.append((target.id, target.provider.name, operations, target.priority, url))
    print_table(("Target", "Provider", "Operations", "Priority", "URL"), rows)
    routed = {target.id for route in routes for target in route.targets}
    if unused := [target.id for target in targets if target.id not in routed]:
        say(f"\nIn no route: {', '.join(unused)}", "yellow")


def _report(findings: list[Finding]) -> int:
    print_table(
        ("Target", "Operation", "Answers", "Cached tokens", "Release"),
        ((f.target, f.operation, f.answers, f.cached, f.release) for f in findings),
    )
    # Replicas tend to share their faults, so each remedy is given once.
    remarks: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        for kind, texts in (("problem", finding.problems), ("note", finding.notes)):
            for text in texts:
                remarks.setdefault((kind, text), []).append(finding.target)
    for (kind, text), targets in remarks.items():
        names = ", ".join(dict.fromkeys(targets))
        say(f"\n{kind}: {names}: {text}", "red" if kind == "problem" else "yellow")
    return sum(len(finding.problems) for finding in findings)


def _reaches_redis(router: Router) -> bool:
    try:
        router.explain("Hello")  # It reads the shared state and writes none.
    except LLMRixError as error:
        say(f"\nproblem: state.redis: {error}", "red")
        return False
    say("\nRedis answers.")
    return True


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
