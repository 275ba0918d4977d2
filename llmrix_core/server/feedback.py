"""A caller's feedback on its own answers, for the routes that learn from it."""

from llmrix_core.server.failures import Refusal
from llmrix_core.server.fields import invalid
from llmrix_core.server.replies import Json
from llmrix_core.server.visit import Visit


async def give(visit: Visit) -> Json:
    fields, caller = visit.json(), visit.caller
    request_id, reward = fields.require("request_id", str), fields.require("reward", object)
    if not (isinstance(reward, int | float) and 0 <= reward <= 1):
        raise invalid("reward", "must be a number from 0 to 1")
    visit.params(fields, frozenset())
    principal = visit.hints().attributes["auth_principal"]
    outcome = await visit.router.afeedback(
        request_id, reward, tenant=caller.tenant, principal=principal
    )
    if outcome == "unknown":
        # Another caller's request looks just like one that was never made.
        message = "no answer to this key awaits feedback under this id"
        raise Refusal(404, message, param="request_id", code="request_not_found")
    return Json({"object": "feedback", "request_id": request_id, "outcome": outcome})
