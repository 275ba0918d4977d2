"""A Fugu policy that is an ONNX model, with the Java router's manifest."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from llmrix_core.config.fields import Choice, Count, Many, Section, Text
from llmrix_core.config.loading import validate
from llmrix_core.config.orchestration import ModelName
from llmrix_core.errors import ConfigurationError, needs_extra
from llmrix_core.orchestration.policies import FuguState, FuguStep, Role
from llmrix_core.wire.prompt import read_prompt, tokens_in


class _Action(Section):
    candidate_id: ModelName
    role: Choice[Role]


class _Manifest(Section):
    version: Literal[1]
    model: Path
    input_name: Text
    output_name: Text | None = None
    feature_count: Count
    actions: Annotated[Many[_Action], Field(min_length=1)]

    @model_validator(mode="after")
    def _refuse_duplicates(self) -> Self:
        if len(set(self.actions)) < len(self.actions):
            raise ValueError("actions: one is listed twice")
        return self


def built_in_features(state: FuguState) -> list[float]:
    """Eight numbers about the run, and then the request's embedding if the route makes one."""
    last = state.turns[-1].role if state.turns else None
    return [
        len(state.turns) / state.max_turns,
        state.answer is not None,
        state.suggestion is not None,
        *(last == role for role in get_args(Role)),
        math.log1p(read_prompt(state.messages).tokens),
        math.log1p(tokens_in(len(state.answer or ""))),
        *state.embedding,
    ]


class OnnxPolicy:
    """Takes the action that a model scores highest. It needs the `onnx` extra.

        policy = OnnxPolicy("policy.json", features=my_features)
        Router.from_file("llmrix.yaml", fugu_policies={"learnt": policy})

    With the built-in features, `fugu.policy-manifest` does the same with no code.
    """

    def __init__(
        self,
        manifest: str | os.PathLike[str],
        features: Callable[[FuguState], Sequence[float]] = built_in_features,
    ) -> None:
        from llmrix_core.config.files import read_file

        self._path, self._features = Path(manifest).absolute(), features
        try:
            self._manifest = validate(_Manifest, read_file(self._path))
            self._session, self._output = _open(self._path.parent, self._manifest)
        except ConfigurationError as error:
            raise ConfigurationError(f"{manifest}: {error.message}") from None
        self.steps = [FuguStep(a.candidate_id, a.role) for a in self._manifest.actions]
        self._scores([0] * self._manifest.feature_count)  # A misfit shows now, not in a call.

    def __call__(self, state: FuguState) -> FuguStep:
        scored = zip(self._scores(self._features(state)), self.steps, strict=True)
        usable = [(s, step) for s, step in scored if math.isfinite(s)]
        usable = [(s, step) for s, step in usable if step.candidate in state.candidates]
        if not usable:
            raise self._mistake("no action with a finite score has a model that fits the request")
        return max(usable, key=lambda pair: pair[0])[1]

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._path, self._features)

    def _scores(self, features: Sequence[float]) -> list[float]:
        count, row = self._manifest.feature_count, list(map(float, features))
        if len(row) != count or not all(map(math.isfinite, row)):
            raise self._mistake(f"featureCount asks for {count} finite features, not {len(row)}")
        try:
            (output,) = self._session.run([self._output], {self._manifest.input_name: [row]})
            scores: list[float] = output.reshape(-1).tolist()
        except Exception as error:  # onnxruntime's errors share no base.
            raise self._mistake(f"the model does not fit its manifest: {error}") from None
        if len(scores) != len(self.steps):
            raise self._mistake(
                f"the model gives {len(scores)} scores for {len(self.steps)} actions"
            )
        return scores

    def _mistake(self, problem: str) -> ConfigurationError:
        return ConfigurationError(f"{self._path}: {problem}")


def _open(folder: Path, manifest: _Manifest) -> tuple[Any, str]:
    # Or it keeps a device id and reports to Microsoft. Its API for this comes too late.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with needs_extra("onnx"):
        import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A pool would spin, and would not survive a fork.
    try:
        session = onnxruntime.InferenceSession(
            folder / manifest.model, options, providers=["CPUExecutionProvider"]
        )
    except Exception as error:
        raise ConfigurationError(f"model: cannot be loaded: {error}") from None
    outputs = [output.name for output in session.get_outputs()]
    if manifest.output_name is None and len(outputs) > 1:
        raise ConfigurationError(f"outputName: is required. Expected one of: {', '.join(outputs)}")
    return session, manifest.output_name or outputs[0]
