"""The contract's values as the scripts take them, and their answers as the contract's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from time import monotonic
from typing import Any

from llmrix_core.config.schema import State
from llmrix_core.state import contract
from llmrix_core.state.contract import (
    Admission,
    Meter,
    Refusal,
    Seat,
    SessionUpdate,
    Settlement,
    Verdict,
)
from llmrix_core.state.redis import layout
from llmrix_core.state.redis.layout import escape, unescape

# Lua's numbers are floats, and its JSON keeps 14 digits of them.
_LARGEST = 10**13


@dataclass(slots=True)
class Message:
    """A script's KEYS, the fields of its JSON argument, and its second argument."""

    keys: list[str]
    fields: dict[str, Any]
    payload: bytes = b""

    def add_key(self, key: str) -> int:
        self.keys.append(key)
        return len(self.keys)


class Writer:
    def __init__(self, settings: State) -> None:
        self._keys = layout.Keys(settings.redis.key_prefix)
        self._lease_ttl = _milliseconds(settings.redis.lease_ttl)
        self._session_ttl = _milliseconds(settings.session_ttl)
        self._window = _milliseconds(settings.redis.quota_window)
        self._seats = _SeatTexts()

    def admission(self, admission: Admission, *, inspect: bool) -> Message:
        message = self._about_targets(
            lease=admission.lease,
            tokens=min(admission.tokens, _LARGEST),
            pin=layout.pin_field(admission.pin) if admission.pin else False,
            crowded=dict.fromkeys(map(escape, admission.crowded), True),
            last_resort=admission.last_resort,
            inspect=inspect,
            conversation_lifetime=contract.CONVERSATION_LIFETIME * 1000,
        )
        message.fields["quotas"] = [
            self._quota(message, meter)
            | {"requests": _limit(meter.requests), "tokens": _limit(meter.tokens)}
            for meter in admission.quotas
        ]
        if admission.session:
            self._add_session(message, admission.session)
        message.payload = b"".join(map(self._seats.__getitem__, admission.seats))
        return message

    def settlement(self, settlement: Settlement) -> Message:
        target = escape(settlement.seat.id)
        message = self._about_targets(lease=settlement.lease, target=target)
        fields = message.fields
        fields["success"] = settlement.success
        fields["corrections"] = [
            (self._quota(message, meter) if meter.name else {"target": target})
            | {"charged_in": charged_in, "surplus": max(min(tokens, _LARGEST), -_LARGEST)}
            for meters, charged_in, tokens in settlement.corrections
            for meter in meters
            if tokens
        ]
        if settlement.latency is not None:
            fields["latency"] = settlement.latency
            fields["latency_weight"] = contract.LATENCY_WEIGHT
            fields["latency_lifetime"] = contract.LATENCY_LIFETIME * 1000
        if (penalty := settlement.penalty) is not None:
            fields["penalty"] = {
                "threshold": min(penalty.threshold, _LARGEST),
                "cooldown": _milliseconds(penalty.cooldown),
                "is_rest": penalty.is_rest,
            }
        if settlement.session is not None:
            self._add_update(message, settlement.session)
        return message

    def recovery(self, seat: Seat) -> Message:
        return self._about_targets(target=escape(seat.id))

    def renewal(self, held: Sequence[str], abandoned: Sequence[str]) -> Message:
        return self._about_targets(held=held, abandoned=abandoned)

    def update(self, update: SessionUpdate) -> Message:
        message = Message([], {})
        self._add_update(message, update)
        return message

    def recall(self, session: str, *, forget: bool) -> Message:
        message = Message([], {"forget": forget, "ttl": self._session_ttl})
        self._add_session(message, session)
        return message

    def _about_targets(self, **fields: Any) -> Message:
        fields.update(lease_ttl=self._lease_ttl, window=self._window, slices=contract.WINDOW_SLICES)
        return Message(self._keys.of_targets.copy(), fields)

    def _quota(self, message: Message, meter: Meter) -> dict[str, Any]:
        return {"key": message.add_key(self._keys.quota(meter))}

    def _add_session(self, message: Message, session: str) -> None:
        message.fields["session"] = message.add_key(self._keys.session(session))

    def _add_update(self, message: Message, update: SessionUpdate) -> None:
        self._add_session(message, update.key)
        dropped = [layout.chain_field(chain_id) for chain_id in update.dropped_chains]
        fields = message.fields["update"] = {"ttl": self._session_ttl, "dropped": dropped}
        if (age := monotonic() - update.began) > 0:
            fields["age"] = age
        if update.pin is not None:
            fields.update(pin=layout.pin_field(update.pin[0]), target=escape(update.pin[1]))
        if update.chain is not None:
            fields["chain"] = layout.chain_field(update.chain.id)
            message.payload = layout.encode_chain(update.chain)


class _SeatTexts(dict[Seat, bytes]):
    """A router makes its seats once, so each is written out once."""

    def __missing__(self, seat: Seat) -> bytes:
        meter = seat.meter
        limits = (seat.max_concurrency, meter and meter.requests, meter and meter.tokens)
        text = ",".join([escape(seat.id), str(seat.priority), *(str(n or "") for n in limits)])
        return self.setdefault(seat, f";{text.rstrip(',')}".encode())


def read_verdict(admission: Admission, answer: Mapping[str, Any], chains: list[bytes]) -> Verdict:
    verdict = Verdict(
        refusals={unescape(name): _refusal(*why) for name, why in answer["refusals"].items()},
        pinned=unescape(answer["pinned"]) if "pinned" in answer else None,
        chains=layout.decode_chains(chains),
        probe=answer.get("probe", False),
        charged_in=int(answer.get("charged_in", 0)),
    )
    if "seat" in answer:
        target_id = unescape(answer["seat"])
        verdict.seat = next(seat for seat in admission.seats if seat.id == target_id)
    if "over_quota" in answer:
        index, why = answer["over_quota"]
        verdict.over_quota = admission.quotas[index], _refusal(*why)
    return verdict


def _refusal(reason: str, wait: float | bool) -> Refusal:
    if reason == contract.BUSY.reason:
        return contract.BUSY
    return Refusal(reason, None if wait is False else wait / 1000)


def _limit(limit: int | None) -> int | bool:
    return False if limit is None else min(limit, _LARGEST)


def _milliseconds(seconds: float) -> int:
    return ceil(min(seconds * 1000, _LARGEST))
