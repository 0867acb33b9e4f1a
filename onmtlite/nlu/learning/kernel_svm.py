"""scikit-learn's SVC, chosen by grid search and then kept as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix

from onmtlite.nlu.component import Arrays
from onmtlite.nlu.learning.numerics import softmax
from onmtlite.nlu.message import Matrix

KERNELS = ("linear", "rbf", "poly", "sigmoid")
_SHARPNESS = 4.0  # a label that beats every other by the full margin gets nearly all the confidence


class KernelSvm:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        parts = arrays["values"], arrays["columns"], arrays["starts"]
        self._vectors = csr_matrix(parts, shape=tuple(arrays["shape"]))
        self._squares = np.asarray(self._vectors.multiply(self._vectors).sum(axis=1)).ravel()

    @classmethod
    def search(
        cls,
        features: Matrix,
        labels: np.ndarray,
        grid: Mapping[str, Sequence[Any]],
        max_folds: int,
        scoring: str,
    ) -> Self:
        from sklearn.model_selection import GridSearchCV
        from sklearn.svm import SVC

        model, rarest = SVC(class_weight="balanced"), int(np.bincount(labels).min())
        if rarest < 2:  # no fold could both train on that label and test it
            return cls.of(
                model.set_params(**{name: own[0] for name, own in grid.items()}).fit(features, labels)
            )
        folds = max(2, min(max_folds, rarest // 5))
        search = GridSearchCV(model, dict(grid), cv=folds, scoring=scoring, error_score="raise")
        return cls.of(search.fit(features, labels).best_estimator_)

    @classmethod
    def of(cls, svc: Any) -> Self:
        vectors, sign = csr_matrix(svc.support_vectors_), -1 if len(svc.classes_) == 2 else 1
        arrays = {
            "values": vectors.data,
            "columns": vectors.indices,
            "starts": vectors.indptr,
            "shape": np.array(vectors.shape),
            "counts": svc.n_support_,
            "duals": sign * csr_matrix(svc.dual_coef_).toarray(),
            "bias": sign * svc.intercept_,
            "kernel": np.array([KERNELS.index(svc.kernel), svc.gamma]),
        }
        return cls({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    def pairwise_margins(self, features: Matrix) -> np.ndarray:
        """[messages, labels, labels]: the margin by which the row's label beats the column's."""
        counts, duals = self.arrays["counts"], self.arrays["duals"]
        weighted = self._kernel(csr_matrix(features).toarray())[:, None] * duals  # [.., labels - 1, vectors]
        sums = np.add.reduceat(weighted, counts.cumsum() - counts, axis=2)
        first, second = np.triu_indices(len(counts), 1)
        margins = np.zeros((len(sums), len(counts), len(counts)))
        margins[:, first, second] = sums[:, second - 1, first] + sums[:, first, second] + self.arrays["bias"]
        return margins - margins.swapaxes(1, 2)

    def probabilities(self, features: Matrix) -> np.ndarray:
        """A label's confidence goes by its chance of beating every other label."""
        return softmax(-np.logaddexp(0, -_SHARPNESS * self.pairwise_margins(features)).sum(axis=2))

    def _kernel(self, rows: np.ndarray) -> np.ndarray:
        kind, gamma = self.arrays["kernel"]
        products = (self._vectors @ rows.T).T
        match KERNELS[int(kind)]:
            case "rbf":
                return np.exp(-gamma * ((rows**2).sum(axis=1, keepdims=True) - 2 * products + self._squares))
            case "poly":
                return (gamma * products) ** 3
            case "sigmoid":
                return np.tanh(gamma * products)
        return products
