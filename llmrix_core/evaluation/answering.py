"""Where each answer comes from: a call to a subject, or a shadow log."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from time import monotonic
from typing import Any

from llmrix_core.errors import LLMRixError, NoCandidateError, StateUnavailableError
from llmrix_core.evaluation.calls import chat, within_quota
from llmrix_core.evaluation.checkpoint import key_of
from llmrix_core.evaluation.results import Row
from llmrix_core.evaluation.samples import Answer, Sample
from llmrix_core.evaluation.subjects import Subject
from llmrix_core.router import Router
from llmrix_core.types.replies import ChatReply


@dataclass(slots=True)
class Job:
    """One sample and one subject. A recorded answer has no `via`."""

    position: int
    sample: Sample
    subject: str
    key: str
    via: Subject | None = None
    answer: Answer | None = None
    is_primary: bool = False
    row: Row | None = None


def planned_jobs(
    samples: Sequence[Sample], subjects: Sequence[Subject], params: Mapping[str, Any]
) -> list[Job]:
    sent = {name: value for name, value in params.items() if value is not None}
    keys = [key_of(subject.settings, sent) for subject in subjects]
    return [
        Job(position, sample, subject.name, key_of(request, key), via=subject)
        for position, sample, request in _requests(samples)
        for subject, key in zip(subjects, keys, strict=True)
    ]


def recorded_jobs(samples: Sequence[Sample]) -> list[Job]:
    jobs, has_routes = [], len({sample.route for sample in samples}) > 1
    for position, sample, request in _requests(samples):
        for index, recorded in enumerate(sample.answers):
            subject = f"{recorded.target or 'no target'} ({recorded.role})"
            subject = f"{sample.route}: {subject}" if has_routes else subject
            job = Job(position, sample, subject, key_of(request, index))
            job.answer = Answer(**{f.name: getattr(recorded, f.name) for f in fields(Answer)})
            job.is_primary = recorded.role == "primary"
            jobs.append(job)
    return jobs


def _requests(samples: Sequence[Sample]) -> Iterator[tuple[int, Sample, tuple[str, int]]]:
    """A request is known by its content, not its place or id. A repeat is a draw of its own."""
    seen = Counter[str]()
    for position, sample in enumerate(samples):
        key = key_of(sample.input)
        seen[key] += 1
        yield position, sample, (key, seen[key])


async def ask(router: Router, job: Job, params: Mapping[str, Any]) -> Answer:
    assert job.via is not None
    route, hints, started = job.via.route, job.via.hints, monotonic()

    async def call() -> ChatReply:
        nonlocal started
        started = monotonic()
        return await chat(router, route, job.sample.input, hints=hints, **params)

    try:
        reply = await within_quota(call)
    except StateUnavailableError:
        raise  # It is not the subject's failure, and every other call would meet it too.
    except LLMRixError as error:
        kind, seconds = type(error).__name__, monotonic() - started
        return Answer(target=error.target, error=kind, message=_message(error), seconds=seconds)
    return Answer(
        target=reply.target,
        text=reply.text or reply.refusal,
        finish_reason=reply.finish_reason,
        seconds=monotonic() - started,
        cost_usd=reply.cost_usd,
        input_tokens=reply.usage.input_tokens if reply.usage else None,
        output_tokens=reply.usage.output_tokens if reply.usage else None,
    )


def _message(error: LLMRixError) -> str:
    """The router would also list the other targets, which only we denied."""
    reasons = sorted(set(error.excluded.values()) - {"denied"})
    if isinstance(error, NoCandidateError) and reasons:
        return f"it cannot serve this request ({', '.join(reasons)})"
    return error.message
