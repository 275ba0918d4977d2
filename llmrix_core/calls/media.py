"""The router's audio, image and video calls."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from llmrix_core.engine.operation import Engine
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.base import drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.selection.table import RouteTable
from llmrix_core.types.media import File, ImagesReply, MediaReply, TranscriptReply, VideoReply

if TYPE_CHECKING:
    from llmrix_core.engine.media import Media
    from llmrix_core.engine.videos import Videos


class MediaCalls:
    """Part of `Router`. Each method takes the keywords of every call.

    A file is bytes, a path, a binary file object, or a `(name, content, content_type)` tuple.
    """

    routes: RouteTable
    _engine: Engine
    _blocking: BlockingRuntime
    _async: AsyncRuntime

    def transcribe(self, file: File, **options: Any) -> TranscriptReply:
        """Write down what a recording says, in its own language."""
        return drive(self._media.transcribe(self._blocking, file, options))

    async def atranscribe(self, file: File, **options: Any) -> TranscriptReply:
        """The async twin of `transcribe`."""
        return await self._media.transcribe(self._async, file, options)

    def translate(self, file: File, **options: Any) -> TranscriptReply:
        """Write down what a recording says, in English."""
        return drive(self._media.translate(self._blocking, file, options))

    async def atranslate(self, file: File, **options: Any) -> TranscriptReply:
        """The async twin of `translate`."""
        return await self._media.translate(self._async, file, options)

    def speak(self, text: str, **options: Any) -> MediaReply:
        """Read a text aloud. Most servers need a `voice`."""
        return drive(self._media.speak(self._blocking, text, options))

    async def aspeak(self, text: str, **options: Any) -> MediaReply:
        """The async twin of `speak`."""
        return await self._media.speak(self._async, text, options)

    def generate_image(self, prompt: str, **options: Any) -> ImagesReply:
        """Make an image from a description, or `n` of them."""
        return drive(self._media.generate_image(self._blocking, prompt, options))

    async def agenerate_image(self, prompt: str, **options: Any) -> ImagesReply:
        """The async twin of `generate_image`."""
        return await self._media.generate_image(self._async, prompt, options)

    def edit_image(
        self, image: File | list[File], prompt: str, mask: File | None = None, **options: Any
    ) -> ImagesReply:
        """Change an image, or combine a list of them. A mask is transparent where it may change."""
        return drive(self._media.edit_image(self._blocking, image, prompt, mask, options))

    async def aedit_image(
        self, image: File | list[File], prompt: str, mask: File | None = None, **options: Any
    ) -> ImagesReply:
        """The async twin of `edit_image`."""
        return await self._media.edit_image(self._async, image, prompt, mask, options)

    def create_video(
        self, prompt: str, input_reference: File | Mapping[str, str] | None = None, **options: Any
    ) -> VideoReply:
        """Start a video job. `input_reference` is an image: a file, or `{"image_url": ...}`.

        A failure that may have started the job raises `JobOutcomeUnknownError`, and is not retried.
        """
        return drive(self._videos.create(self._blocking, prompt, input_reference, options))

    async def acreate_video(
        self, prompt: str, input_reference: File | Mapping[str, str] | None = None, **options: Any
    ) -> VideoReply:
        """The async twin of `create_video`."""
        return await self._videos.create(self._async, prompt, input_reference, options)

    def get_video(self, id: str, **options: Any) -> VideoReply:
        """Ask how a job is doing. The id alone finds its route and its target.

        Give the tenant and `auth_principal` that created it, or `JobNotFoundError` is raised.
        """
        return drive(self._videos.get(self._blocking, id, options))

    async def aget_video(self, id: str, **options: Any) -> VideoReply:
        """The async twin of `get_video`."""
        return await self._videos.get(self._async, id, options)

    def video_content(self, id: str, **options: Any) -> MediaReply:
        """Download a finished video, or with `variant` its `thumbnail` or `spritesheet`."""
        return drive(self._videos.content(self._blocking, id, options))

    async def avideo_content(self, id: str, **options: Any) -> MediaReply:
        """The async twin of `video_content`."""
        return await self._videos.content(self._async, id, options)

    def remix_video(self, id: str, prompt: str, **options: Any) -> VideoReply:
        """Start a new job from a finished one, on the same target."""
        return drive(self._videos.remix(self._blocking, id, prompt, options))

    async def aremix_video(self, id: str, prompt: str, **options: Any) -> VideoReply:
        """The async twin of `remix_video`."""
        return await self._videos.remix(self._async, id, prompt, options)

    def delete_video(self, id: str, **options: Any) -> VideoReply:
        """Delete a job and its video."""
        return drive(self._videos.delete(self._blocking, id, options))

    async def adelete_video(self, id: str, **options: Any) -> VideoReply:
        """The async twin of `delete_video`."""
        return await self._videos.delete(self._async, id, options)

    @cached_property
    def _media(self) -> "Media":
        from llmrix_core.engine.media import Media

        return Media(self._engine, self.routes)

    @cached_property
    def _videos(self) -> "Videos":
        from llmrix_core.engine.videos import Videos

        return Videos(self._engine, self.routes)
