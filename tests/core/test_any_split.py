"""However a stream's bytes or a tool call's arguments are split, the result is the same."""

import json
from collections import deque
from itertools import pairwise
from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from llmrix_core import LLMRixError
from llmrix_core.engine.readers import StreamReader
from llmrix_core.runtime.base import drive
from llmrix_core.wire.sse import EventDecoder
from llmrix_core.wire.tool_calls import ToolCallAssembler
from tests.upstream import DONE, PING, ROLE, STOP, USAGE, delta, event

BOM = "\ufeff".encode()
CUTS = st.sets(st.floats(0, 1), max_size=12)
ENDINGS = st.sampled_from([b"\n", b"\r", b"\r\n"])


def split(whole, cuts):
    places = sorted({0, len(whole), *(int(cut * len(whole)) for cut in cuts)})
    return [whole[start:end] for start, end in pairwise(places)]


def one_by_one(whole):
    return [whole[at : at + 1] for at in range(len(whole))]


def events_in(pieces):
    decoder = EventDecoder()
    return [data for piece in pieces for data in decoder.feed(piece)]


SCRAPS = st.sampled_from([b"data:", b"data: ", b"data", b":", b" ", b"event: x", BOM]) | ENDINGS


@settings(max_examples=300)
@given(st.lists(SCRAPS | ENDINGS | st.binary(max_size=3), max_size=40).map(b"".join), CUTS)
def test_any_bytes_give_the_same_events(data, cuts):
    assert events_in(split(data, cuts)) == events_in(one_by_one(data)) == events_in([data])


LINES = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n")), min_size=1)


@given(st.lists(LINES, max_size=5), ENDINGS, st.sampled_from([b"", BOM]), CUTS)
def test_events_come_out_as_they_went_in(sent, ending, bom, cuts):
    lines = [line for one in sent for line in [*(f"data: {part}" for part in one), ": ping", ""]]
    data = bom + b"".join(line.encode() + ending for line in lines)
    assert events_in(split(data, cuts)) == ["\n".join(one).encode() for one in sent]


class Pieces:
    """A response that gives each read the next piece."""

    def __init__(self, pieces):
        self.headers, self._pieces = {}, iter(pieces)

    async def read(self, deadline):
        return next(self._pieces, b"")


def outcome_of(pieces):
    """The chunks that a caller would see, the reply that they add up to, and the error."""
    waiting, chunks, failure = deque(), [], None
    reader = StreamReader(Pieces(pieces), 2**20, waiting)
    try:
        while drive(reader.advance(inf)):
            chunks += waiting
            waiting.clear()
    except LLMRixError as error:
        failure = type(error), error.message
    return chunks, reader.reply(), failure


TEXT = st.text(st.characters(codec="utf-8"), max_size=4)
OUTPUT = st.one_of(
    st.builds(delta, content=TEXT),
    st.builds(delta, reasoning=TEXT),
    st.builds(
        lambda n, text: delta(
            tool_calls=[{"index": n, "id": f"c{n}", "function": {"name": "f", "arguments": text}}]
        ),
        st.integers(0, 2),
        TEXT,
    ),
    st.sampled_from([PING, ROLE]),
)
ENDS = st.sampled_from(
    [STOP, DONE, event({"usage": USAGE}), event({"error": "died"}), b"data: {oops\n\n", b"data: {"]
)


@settings(max_examples=200)
@given(st.lists(OUTPUT, max_size=6), st.lists(ENDS | OUTPUT, max_size=4), ENDINGS, CUTS)
def test_a_stream_gives_the_same_chunks_reply_and_error(output, ends, ending, cuts):
    data = b"".join(output + ends).replace(b"\n", ending)
    assert outcome_of(split(data, cuts)) == outcome_of(one_by_one(data)) == outcome_of([data])


KEYS = st.text('{}" a', max_size=3)
VALUES = st.recursive(KEYS, lambda inner: st.dictionaries(KEYS, inner, max_size=2), max_leaves=4)
CALLS = st.tuples(st.sampled_from(["f", "g"]), st.dictionaries(KEYS, VALUES, max_size=2), CUTS)


@settings(max_examples=300)
@given(
    st.lists(CALLS, min_size=1, max_size=3),
    st.sampled_from([lambda n: n, lambda n: 0, lambda n: None]),
    st.sampled_from([lambda n: f"c{n}", lambda n: "c", lambda n: None]),
    st.booleans(),
    st.booleans(),
)
def test_tool_calls_come_out_as_they_went_in(calls, index_of, id_of, opens_empty, repeats_head):
    assembler, pieces = ToolCallAssembler(), []
    for number, (name, arguments, cuts) in enumerate(calls):
        for place, part in enumerate([""] * opens_empty + split(json.dumps(arguments), cuts)):
            sent = {"index": index_of(number), "function": {"arguments": part}}
            if repeats_head or not place:
                sent["id"], sent["function"]["name"] = id_of(number), name
            pieces += assembler.add([sent])

    expected = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments, _ in calls]
    assert [call["function"] for call in assembler.calls()] == expected
    assert len({call["id"] for call in assembler.calls()}) == len(calls)
    for position, call in enumerate(expected):
        own = [piece for piece in pieces if piece.position == position]
        assert "".join(piece.name or "" for piece in own) == call["name"]
        assert "".join(piece.arguments for piece in own) == call["arguments"]
