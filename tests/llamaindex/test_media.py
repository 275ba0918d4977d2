import base64
import io

import pytest
from llama_index.core.base.llms.types import (
    AudioBlock,
    CitableBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    VideoBlock,
)
from llama_index.core.llms import ChatMessage

from llmrix_core import NoCandidateError
from llmrix_llamaindex import LLMRix
from tests.upstream import whole

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(200))
WAV = b"RIFF\x24\x00\x00\x00WAVEfmt " + bytes(range(200))
PDF = b"%PDF-1.4\n" + bytes(range(200))
MP4 = b"\x00\x00\x00\x18ftypmp42" + bytes(range(200))


def text_of(data):
    return base64.b64encode(data).decode()


PICTURE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{text_of(PNG)}"}}


@pytest.fixture
def seeing(upstream):
    llm = LLMRix("m", base_url=upstream.url)
    with llm.router:
        yield llm


def test_each_kind_of_block_is_sent_in_its_place(seeing, upstream):
    url = f"{upstream.root}/cat.png"
    blocks = [
        TextBlock(text="Look"),
        ImageBlock(url=url, detail="low"),
        AudioBlock(audio=WAV),
        VideoBlock(video=MP4),
        DocumentBlock(data=PDF, title="a.pdf"),
        CitableBlock(title="Notes", source="notes", content="Cite me"),
    ]
    seeing.chat([ChatMessage(blocks)])
    (request,) = upstream.requests
    document = f"data:application/pdf;base64,{text_of(PDF)}"
    assert request.body["messages"][0]["content"] == [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": url, "detail": "low"}},
        {"type": "input_audio", "input_audio": {"data": text_of(WAV), "format": "wav"}},
        {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{text_of(MP4)}"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": document}},
        {"type": "text", "text": "Cite me"},
    ]


def test_an_image_is_the_same_from_any_source_and_on_each_turn(seeing, upstream, tmp_path):
    path = tmp_path / "cat.png"
    path.write_bytes(PNG)
    sources = [{"image": PNG}, {"image": base64.b64encode(PNG)}, {"image": io.BytesIO(PNG)}]
    message = ChatMessage([ImageBlock(**source) for source in (*sources, {"path": path})])
    for _ in range(2):
        seeing.chat([message])
    assert [chat["messages"][0]["content"] for chat in upstream.chats] == [[PICTURE] * 4] * 2


def test_a_tools_image_follows_the_results_of_its_step(seeing, upstream):
    def result(call_id, *blocks):
        return ChatMessage(list(blocks), role="tool", additional_kwargs={"tool_call_id": call_id})

    drawn = result("c1", TextBlock(text="Drawn"), ImageBlock(image=PNG))
    seeing.chat([drawn, result("c2", TextBlock(text="Done"))])
    assert upstream.chats[0]["messages"] == [
        {"role": "tool", "content": "Drawn", "tool_call_id": "c1"},
        {"role": "tool", "content": "Done", "tool_call_id": "c2"},
        {"role": "user", "content": [PICTURE]},
    ]


def test_a_spoken_answer_is_read_and_then_referred_to(seeing, upstream):
    audio = {"id": "audio_1", "data": text_of(WAV), "transcript": "Hello"}
    message = {"role": "assistant", "content": None, "audio": audio}
    upstream.script(whole({"choices": [{"message": message, "finish_reason": "stop"}]}))
    spoken = seeing.chat([ChatMessage("Hi")]).message
    assert spoken.blocks[-1].resolve_audio().read() == WAV
    seeing.chat([ChatMessage("Hi"), spoken])
    assert upstream.chats[1]["messages"][1]["audio"] == {"id": "audio_1"}


def test_an_image_is_not_dropped_for_a_route_that_cannot_see(llm):
    with pytest.raises(NoCandidateError, match="vision"):
        llm.chat([ChatMessage([ImageBlock(image=PNG)])])
