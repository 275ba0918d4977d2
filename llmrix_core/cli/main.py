"""The commands and their options. Each one's work is in a module of its own."""

from pathlib import Path
from typing import Annotated

import typer

from llmrix_core.cli.check import run_check
from llmrix_core.cli.console import plain_errors
from llmrix_core.cli.explain import run_explain
from llmrix_core.errors import needs_extra

# A traceback's local variables would show keys and prompts.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

File = Annotated[Path, typer.Argument(help="The configuration, in YAML or JSON.")]


@app.callback()
def main() -> None:
    """A multi-model router that keeps each conversation on its KV cache."""


@app.command()
def demo(
    base_url: Annotated[
        list[str] | None, typer.Option(help="Your own server. Repeat it for replicas.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model's name.")] = None,
    provider: Annotated[str | None, typer.Option(help="Such as vllm or sglang.")] = None,
    api_key: Annotated[
        str | None, typer.Option(envvar="LLMRIX_API_KEY", help="Your server's key.")
    ] = None,
) -> None:
    """Watch an agent's cache grow, be released as its memory is trimmed, and fail over."""
    with plain_errors():
        with needs_extra("langchain"):
            from llmrix_core.cli.demo import run_demo
        run_demo(base_url or [], model, provider, api_key)


@app.command()
def check(
    file: File,
    live: Annotated[
        bool, typer.Option("--live", help="Also send each target a few tiny requests.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(min=0.001, max=3600, help="Seconds for each live request.")
    ] = 15,
) -> None:
    """Validate a configuration, and with --live see what each target can do."""
    with plain_errors():
        is_sound = run_check(file, live, timeout)
    raise typer.Exit(0 if is_sound else 1)


@app.command()
def explain(
    file: File,
    prompt: Annotated[str, typer.Argument(help="A user's message. It is sent nowhere.")],
    route: Annotated[str | None, typer.Option(help="A route other than the default.")] = None,
) -> None:
    """Show which target a prompt would go to, and why not to the others."""
    with plain_errors():
        is_served = run_explain(file, prompt, route)
    raise typer.Exit(0 if is_served else 1)


@app.command()
def serve(
    file: File,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8080,
    workers: Annotated[int, typer.Option(min=1, help="Processes that share the port.")] = 1,
) -> None:
    """Serve the routes over OpenAI's HTTP API."""
    with plain_errors():
        with needs_extra("server"):
            from llmrix_core.cli.serve import run_serve
        run_serve(file, host, port, workers)


@app.command("eval")
def evaluate(
    file: File,
    data: Annotated[Path, typer.Argument(help="A data set or a shadow log, in JSONL.")],
    out: Annotated[Path, typer.Option(help="The folder for results. A run resumes from it.")],
    route: Annotated[
        list[str] | None, typer.Option(help="A route other than the default. Repeat it for more.")
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Call each route whole, not target by target.")
    ] = False,
    scorer: Annotated[
        str,
        typer.Option(
            help="exact, pattern, pattern:REGEX, similarity, similarity:ROUTE, judge:ROUTE or "
            "python:FILE.py:NAME."
        ),
    ] = "exact",
    ignore_case: Annotated[
        bool, typer.Option("--ignore-case", help="For exact and pattern.")
    ] = False,
    criteria: Annotated[str | None, typer.Option(help="What the judge should look for.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="For each answer.")] = None,
    temperature: Annotated[float | None, typer.Option(min=0, help="For each answer.")] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, help="Calls at a time to each target or route.")
    ] = 4,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask again where an earlier run failed.")
    ] = False,
) -> None:
    """Compare targets or routes on a data set, by quality, latency, cost and failures."""
    from llmrix_core.cli.eval import run_eval, scorer_from

    with plain_errors():
        is_complete = run_eval(
            file,
            data,
            out=out,
            routes=route or (),
            whole=whole,
            scorer=scorer_from(scorer, ignore_case, criteria),
            params={"max_tokens": max_tokens, "temperature": temperature},
            concurrency=concurrency,
            retry_failed=retry_failed,
        )
    raise typer.Exit(0 if is_complete else 1)
