"""One admitted request, and how it becomes the keywords of a router's call."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

from llmrix_core.errors import unknown_name
from llmrix_core.router import Router
from llmrix_core.selection.route import Route
from llmrix_core.server.auth import Caller
from llmrix_core.server.bodies import parse_json
from llmrix_core.server.failures import Refusal
from llmrix_core.server.fields import Fields
from llmrix_core.types.hints import RoutingHints
from llmrix_core.wire.hints import HINTS_HEADER, ON_BEHALF_OF, decode_hints


@dataclass(slots=True, repr=False)
class Visit:
    router: Router
    caller: Caller
    is_only_caller: bool
    request_id: str
    headers: Mapping[str, str]
    path: Mapping[str, str]
    query: bytes
    body: bytes

    def json(self) -> Fields:
        return Fields(parse_json(self.body))

    def routes(self) -> dict[str, Route]:
        routes = self.router.routes
        return {name: routes[name] for name in sorted(routes) if self.caller.may_use(name)}

    def default_route(self, operation: str) -> Route | None:
        """The router's own default, or else the only one of the caller's routes that would do."""
        route = self.router.routes.resolve(None, operation)
        if self.caller.may_use(route.name):
            return route
        able = [route for route in self.routes().values() if route.offering(operation)]
        return able[0] if len(able) == 1 else None

    def route(self, name: str | None, operation: str) -> Route:
        """A route that is not the caller's looks just like one that does not exist."""
        route = self.router.routes.get(name) if name else self.default_route(operation)
        if route is None or not self.caller.may_use(route.name):
            message = unknown_name("route", (name or "")[:100], self.routes())
            raise Refusal(404, message, param="model", code="model_not_found")
        return route

    def hints(self) -> RoutingHints:
        caller = self.caller
        attributes = {
            "request_id": self.request_id,
            "auth_principal": caller.principal,
            "auth_quota_key": caller.quota_key or caller.principal,
        }
        if not (header := self.headers.get(HINTS_HEADER)):
            return RoutingHints(tenant=caller.tenant, attributes=attributes)
        sent = decode_hints(header)
        if user := sent.attributes.get(ON_BEHALF_OF):
            attributes["auth_principal"] += f"\n{user}"
        return replace(sent, tenant=caller.tenant, attributes={**sent.attributes, **attributes})

    def params(self, fields: Fields, known: Set[str]) -> dict[str, Any]:
        return fields.rest(known, self.router.config.http.extra_fields)

    def options(self, fields: Fields, operation: str, known: Set[str]) -> dict[str, Any]:
        """The body goes under `extra_body`, where no name of its can be one of the router's."""
        route = self.route(fields.take("model", str), operation)
        params = self.params(fields, known)
        return {"route": route.name, "hints": self.hints(), "extra_body": params}
