"""A multi-model router that keeps each conversation on the replica holding its KV cache.

The names here and in `llmrix_core.events` are the public API. Other modules may change.
"""

from llmrix_core import events
from llmrix_core.affinity import InferenceAffinityModel, as_router
from llmrix_core.config.schema import Execution
from llmrix_core.engine.placement import Explanation
from llmrix_core.engine.stream import AsyncChatStream, ChatStream
from llmrix_core.errors import (
    AuthenticationError,
    BillingError,
    BudgetExceededError,
    ConfigurationError,
    ContentPolicyError,
    ContextWindowError,
    FailedAttempt,
    IncompleteStreamError,
    InvalidRequestError,
    JobNotFoundError,
    JobOutcomeUnknownError,
    LLMRixError,
    MissingExtraError,
    ModelConnectionError,
    ModelNotFoundError,
    ModelTimeoutError,
    ModelUnavailableError,
    NoCandidateError,
    OutputParseError,
    PermissionDeniedError,
    PromptTooLongError,
    QuotaExceededError,
    RateLimitError,
    ResponseTooLargeError,
    StateUnavailableError,
    UnsupportedRequestError,
)
from llmrix_core.kvcache.foreign import Binding
from llmrix_core.kvcache.manager import KVCacheManager
from llmrix_core.kvcache.tracker import Turn
from llmrix_core.kvcache.trimming import estimate_tokens, kept_in_steps, trim_in_steps
from llmrix_core.learning.calls import Classifier
from llmrix_core.local import DEFAULT_CHAT_MODEL, LocalEngine
from llmrix_core.observability.health import Health
from llmrix_core.observability.metrics import Metrics
from llmrix_core.observability.stats import TargetStats
from llmrix_core.orchestration.onnx_policy import OnnxPolicy
from llmrix_core.orchestration.policies import FuguPolicy, FuguState, FuguStep
from llmrix_core.providers.auth import Authenticator, Credentials
from llmrix_core.providers.provider import Provider
from llmrix_core.providers.target import Target
from llmrix_core.router import Router
from llmrix_core.selection.route import Route
from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy
from llmrix_core.types.hints import Lane, RoutingHints
from llmrix_core.types.learning import Arm, Insight
from llmrix_core.types.media import (
    GeneratedImage,
    ImagesReply,
    MediaReply,
    TranscriptReply,
    VideoReply,
)
from llmrix_core.types.messages import Message, ToolCall
from llmrix_core.types.releases import Release
from llmrix_core.types.replies import (
    ChatChunk,
    ChatReply,
    EmbeddingsReply,
    RankedDocument,
    RerankReply,
    ToolCallDelta,
    Usage,
)

__all__ = [
    "DEFAULT_CHAT_MODEL",
    "Arm",
    "AsyncChatStream",
    "AuthenticationError",
    "Authenticator",
    "BillingError",
    "Binding",
    "BudgetExceededError",
    "Candidate",
    "ChatChunk",
    "ChatReply",
    "ChatStream",
    "Classifier",
    "ConfigurationError",
    "ContentPolicyError",
    "ContextWindowError",
    "Credentials",
    "EmbeddingsReply",
    "Execution",
    "Explanation",
    "FailedAttempt",
    "FuguPolicy",
    "FuguState",
    "FuguStep",
    "GeneratedImage",
    "Health",
    "ImagesReply",
    "IncompleteStreamError",
    "InferenceAffinityModel",
    "Insight",
    "InvalidRequestError",
    "JobNotFoundError",
    "JobOutcomeUnknownError",
    "KVCacheManager",
    "LLMRixError",
    "Lane",
    "LocalEngine",
    "MediaReply",
    "Message",
    "Metrics",
    "MissingExtraError",
    "ModelConnectionError",
    "ModelNotFoundError",
    "ModelTimeoutError",
    "ModelUnavailableError",
    "NoCandidateError",
    "OnnxPolicy",
    "OutputParseError",
    "PermissionDeniedError",
    "PromptTooLongError",
    "Provider",
    "QuotaExceededError",
    "RankedDocument",
    "RateLimitError",
    "Release",
    "RerankReply",
    "ResponseTooLargeError",
    "Route",
    "Router",
    "RoutingHints",
    "RoutingRequest",
    "StateUnavailableError",
    "Strategy",
    "Target",
    "TargetStats",
    "ToolCall",
    "ToolCallDelta",
    "TranscriptReply",
    "Turn",
    "UnsupportedRequestError",
    "Usage",
    "VideoReply",
    "as_router",
    "estimate_tokens",
    "events",
    "kept_in_steps",
    "trim_in_steps",
]
