"""A call's keyword arguments: those that steer the router, and those for the server."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from llmrix_core.config.fields import check_header
from llmrix_core.config.schema import Execution
from llmrix_core.errors import InvalidRequestError
from llmrix_core.selection.route import Route
from llmrix_core.selection.table import RouteTable
from llmrix_core.types.hints import NO_HINTS, RoutingHints

_SET_BY_ROUTER = frozenset({"messages", "stream", "input", "query", "documents"})


class Options(NamedTuple):
    route: Route
    hints: RoutingHints
    execution: Execution
    headers: Mapping[str, str]
    params: dict[str, Any]
    deadline: float | None = None  # set when several calls share one


def read_options(
    routes: RouteTable,
    defaults: Execution,
    operation: str,
    /,
    route: str | None = None,
    hints: RoutingHints | None = None,
    timeout: float | None = None,
    execution: Execution | None = None,
    extra_headers: Mapping[str, str] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    **params: Any,
) -> Options:
    for name, value, kind in (
        ("route", route, str),
        ("hints", hints, RoutingHints),
        ("execution", execution, Execution),
        ("extra_headers", extra_headers, Mapping),
        ("extra_body", extra_body, Mapping),
    ):
        if value is not None and not isinstance(value, kind):
            raise InvalidRequestError(f"{name} must be {kind.__name__}, not {type(value).__name__}")
    resolved = routes.resolve(route, operation)
    if params or extra_body:
        params = {name: value for name, value in params.items() if value is not None}
        params.update(extra_body or ())
        _check_params(params, resolved, operation)
    return Options(
        resolved,
        hints or NO_HINTS,
        defaults if timeout is None and execution is None else _over(defaults, execution, timeout),
        _checked_headers(extra_headers) if extra_headers else {},
        params,
    )


def _check_params(params: Mapping[str, Any], route: Route, operation: str) -> None:
    if taken := _SET_BY_ROUTER & params.keys():
        raise InvalidRequestError(
            f"{min(taken)!r} is set by the method that you call; leave it out"
        )
    if "model" in params and len(route.models(operation)) > 1:
        raise InvalidRequestError(
            f"route {route.name!r} has several models, so model= cannot rename them. "
            "Use route=, or hints=RoutingHints(allowed_models=...)"
        )


def _over(defaults: Execution, execution: Execution | None, timeout: float | None) -> Execution:
    changes = (
        {name: getattr(execution, name) for name in execution.model_fields_set} if execution else {}
    )
    if timeout is not None:
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidRequestError(
                f"timeout must be a positive number of seconds, not {timeout!r}"
            )
        changes["timeout"] = timeout
    return defaults.model_copy(update=changes)


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    try:
        for name, value in headers.items():
            check_header(name, value)
    except ValueError as error:
        raise InvalidRequestError(f"extra_headers: {error}") from None
    return {name.lower(): value for name, value in headers.items()}
