"""The intent classifiers that scikit-learn trains. They are kept as arrays, and parse without it."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, field_validator
from scipy.sparse import csr_matrix, hstack

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.component import Arrays, Component, DataPart, Json
from onmtlite.nlu.kinds import ranked, set_intent
from onmtlite.nlu.learning.confidence import ConfidenceModel
from onmtlite.nlu.learning.features import is_dense, sentence_blocks
from onmtlite.nlu.learning.kernel_svm import KernelSvm
from onmtlite.nlu.learning.numerics import softmax
from onmtlite.nlu.learning.subtokens import SubtokenSplitter
from onmtlite.nlu.message import Matrix, Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)

_SPLITTER = SubtokenSplitter()  # untrained, it only cuts scripts without spaces into characters


class _FittedClassifier(kinds.BatchComponent, kinds.IntentClassifier):
    class Options(kinds.IntentClassifier.Options):
        featurizers: list[str] = Field([], description="Aliases of the featurizers to read; empty is all.")
        ranking_length: int = Field(10, ge=0, description="Intents in the ranking; 0 is all.")

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.Featurizer]

    @classmethod
    def required_packages(cls) -> list[str]:
        return ["sklearn"]

    def uses(self) -> set[DataPart]:
        return {"intents"}

    def fit(self, features: Matrix, labels: np.ndarray) -> Arrays:
        raise NotImplementedError

    def probabilities(self, features: Matrix) -> np.ndarray:
        """[messages, intents]"""
        raise NotImplementedError

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> None:
        examples, intents = training_data.intent_examples, sorted(training_data.intents)
        self._intents = intents
        self._arrays: Arrays = {}
        self._confidence = ConfidenceModel.of(list(map(_SPLITTER.split, examples)))
        if len(intents) < 2:
            return
        numbers = {intent: number for number, intent in enumerate(intents)}
        labels = np.array([numbers[example.get("intent")] for example in examples])
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                self._arrays = self.fit(self._features(examples), labels)
            except ValueError as error:
                raise UserError(f"{self.name} cannot be trained: {' '.join(str(error).split())}") from None
        for text in dict.fromkeys(str(own.message).splitlines()[0] for own in caught):
            logger.warning("%s: %s", self.name, text)

    def process_together(self, messages: Sequence[Message]) -> None:
        confidences = np.ones((len(messages), len(self._intents)))  # one intent needs no model
        if self._arrays:
            confidences = self.probabilities(self._features(messages))
        confidences *= [[self._confidence.familiarity(own, _SPLITTER.split(own))] for own in messages]
        rankings = ranked(self._intents, confidences, self.options.ranking_length)
        for message, ranking in zip(messages, rankings, strict=True):
            set_intent(message, ranking)

    def _features(self, messages: Sequence[Message]) -> Matrix:
        blocks = sentence_blocks(messages, self.options.featurizers)
        if not blocks:
            raise ValueError("its featurizers give no features.")
        if all(map(is_dense, blocks)):
            return np.hstack(blocks, dtype=np.float64)
        return hstack(list(map(csr_matrix, blocks)), "csr", np.float64)

    def state(self) -> tuple[Json, Arrays]:
        return {"intents": self._intents, "judge": self._confidence.to_json()}, self._arrays

    def restore(self, state: Json, arrays: Arrays) -> None:
        self._intents, self._arrays = list(state["intents"]), arrays
        self._confidence = ConfidenceModel.from_json(state["judge"])


@nlu_components.register("LogisticRegressionClassifier")
class LogisticRegressionClassifier(_FittedClassifier):
    class Options(_FittedClassifier.Options):
        max_iter: int = Field(100, gt=0, description="The solver's iterations, at most.")
        solver: Literal["lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"] = "lbfgs"
        tol: float = Field(1e-4, gt=0, description="The solver's tolerance.")
        random_state: int = Field(42, ge=0, description="The seed of the solvers that shuffle.")

    def fit(self, features: Matrix, labels: np.ndarray) -> Arrays:
        from sklearn.linear_model import LogisticRegression

        settings = self.options.model_dump(include={"max_iter", "solver", "tol", "random_state"})
        if self.options.solver == "liblinear" and labels.max() > 1:  # it can only tell one from the rest
            targets = [labels == label for label in range(labels.max() + 1)]
        else:
            targets = [labels]
        models = [
            LogisticRegression(class_weight="balanced", **settings).fit(features, own) for own in targets
        ]
        weights = np.vstack([np.column_stack([model.coef_, model.intercept_]) for model in models])
        if len(weights) == 1:  # of two intents, only the second is scored
            weights = np.vstack([np.zeros_like(weights), weights])
        return {"weights": np.ascontiguousarray(weights[:, :-1].T), "bias": weights[:, -1].copy()}

    def probabilities(self, features: Matrix) -> np.ndarray:
        return softmax(features @ self._arrays["weights"] + self._arrays["bias"])


@nlu_components.register("SklearnIntentClassifier")
class SklearnIntentClassifier(_FittedClassifier):
    class Options(_FittedClassifier.Options):
        C: list[PositiveFloat] = Field([1, 2, 5, 10, 20, 100], min_length=1, description="Costs to try.")
        kernels: list[Literal["linear", "rbf", "poly", "sigmoid"]] = Field(["linear"], min_length=1)
        gamma: list[PositiveFloat] = Field([0.1], min_length=1, description="Kernel scales to try.")
        max_cross_validation_folds: int = Field(5, ge=2, description="Folds of the search, at most.")
        scoring_function: str = Field("f1_weighted", description="scikit-learn's name of what to maximise.")

        @field_validator("C", "kernels", "gamma", mode="before")
        @classmethod
        def _as_list(cls, given: Any) -> Any:
            return given if isinstance(given, list | tuple) else [given]

    ignored_parameters: ClassVar = ("num_threads",)

    def fit(self, features: Matrix, labels: np.ndarray) -> Arrays:
        options = self.options
        grid = {"C": options.C, "kernel": options.kernels, "gamma": options.gamma}
        folds, scoring = options.max_cross_validation_folds, options.scoring_function
        self._svm = KernelSvm.search(features, labels, grid, folds, scoring)
        return self._svm.arrays

    def probabilities(self, features: Matrix) -> np.ndarray:
        # One message at a time, as each takes memory for every label and support vector.
        return np.vstack([self._svm.probabilities(features[[row]]) for row in range(features.shape[0])])

    def restore(self, state: Json, arrays: Arrays) -> None:
        super().restore(state, arrays)
        if arrays:
            self._svm = KernelSvm(arrays)
