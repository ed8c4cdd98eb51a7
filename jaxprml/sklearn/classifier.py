"""`Classifier`: a model of labels as a scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, column_or_1d

from jaxprml.labels import distinct, is_missing, read_labels
from jaxprml.likelihoods import Bernoulli
from jaxprml.models.cells import CellVote
from jaxprml.models.svm import SVM
from jaxprml.models.svm_fit import SVMFit
from jaxprml.sklearn.base import Estimator


def _has_probabilities(estimator: Estimator) -> bool:
    return not isinstance(estimator.model, SVM)


def _has_finite_scores(estimator: Estimator) -> bool:
    # Scorers prefer decision_function, and refuse the infinite log-odds of a unanimous cell.
    return not isinstance(estimator.model, CellVote)


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A model of labels as a scikit-learn estimator, in float64 whatever JAX's flag says.

    Args:
        model: a `jp.Linear` with a likelihood for labels, a `jp.SVM`, a `jp.GaussianClassifier`
            or a `jp.CellVote`. Its fields are parameters, such as `model__kernel__gamma`.
        tune: a list of paths for `jp.tune`, or a dictionary of paths and grids for `jp.sweep`.
        criterion: what `tune` minimises. The default is `jp.criteria.KFold(5)`.
        posterior: whether `fit_` is `jp.posterior`'s result, in place of `jp.fit`'s.
        options: further arguments for `jp.fit` or, with `tune`, for `jp.tune` or `jp.sweep`.

    `fit_` is the model's fit, and `search_` is the `jp.Tuning` or `jp.Sweep` that chose it, or
    `None`. Results follow the sorted `classes_`, as scikit-learn's metrics assume, in whatever
    order the model lists its `classes`.

    >>> from jaxprml.sklearn import Classifier
    >>> lda = Classifier(jp.GaussianClassifier()).fit([[0], [2], [4], [6]], list("aabb"))
    >>> print(lda.predict([[1], [5]]), lda.predict_proba([[3]]))
    ['a' 'b'] [[0.5 0.5]]
    """

    def predict(self, X: Any) -> Any:
        """The (N,) label of each row of X."""
        return self._evaluate(lambda fit, x: fit.predict(x), X)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """The (N, K) probabilities of `classes_`. An SVM has none."""
        return self._evaluate(lambda fit, x: fit.predict_proba(x), X)[:, self._order]

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """Their logarithms, which stay finite where the probabilities underflow."""
        return self._evaluate(lambda fit, x: fit._apply(_log_proba, x), X)[:, self._order]

    @available_if(_has_finite_scores)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """(N, K) scores or, with two classes, (N,) that are positive for `classes_[1]`."""
        scores = self._evaluate(lambda fit, x: fit.decision_function(x), X)
        return scores[:, self._order] if scores.ndim == 2 else scores * self._sign

    @property
    def classes_(self) -> Any:
        """The (K,) labels, sorted."""
        check_is_fitted(self)
        return np.sort(self.fit_.classes)

    @property
    def coef_(self) -> Any:
        """(1, M) for two classes, else (K, M) or, for a linear SVM, a row for each pair."""
        return self._by_output(self._linear_part()[0]).T

    @property
    def intercept_(self) -> Any:
        """An entry for each row of `coef_`."""
        return self._by_output(self._linear_part()[1][None])[0]

    @property
    def _order(self) -> np.ndarray:
        """Where each of `classes_` is in the fit's own classes."""
        return np.argsort(self.fit_.classes)

    @property
    def _sign(self) -> int:
        """-1 if the fit has its two classes the other way round."""
        return -1 if self._order[0] else 1

    def _by_output(self, values: np.ndarray) -> Any:
        """The fit's (M,) or (M, outputs) coefficients, with the outputs of scikit-learn."""
        order = self._order
        if len(order) == 2:
            odds = values if values.ndim == 1 else values[:, 1] - values[:, 0]
            return self._sign * odds[:, None]
        if not isinstance(self.fit_, SVMFit):
            return values[:, order]
        # SVC's value for a pair is positive for its first class, and the fit's for its second.
        first, second = np.triu_indices(len(order), 1)
        table = np.zeros((len(values), len(order), len(order)))
        table[:, first, second], table[:, second, first] = -values, values
        return table[:, order[first], order[second]]

    def _read_targets(self, y: Any) -> Any:
        part = self._target_part
        if not hasattr(part, "classes"):
            raise TypeError(
                f"A {type(part).__name__} likelihood predicts numbers. Give the model "
                "likelihood=jp.likelihoods.Bernoulli() or Categorical(), or wrap it in Regressor."
            )
        labels, is_column = read_labels("y", y)
        if is_column:
            labels = column_or_1d(labels[:, None], warn=True)
        if labels.dtype.kind == "f":  # Only floats can be a regression target, passed by mistake.
            assert_all_finite(labels, input_name="y")
            check_classification_targets(labels)
        found = [label for label in distinct(labels)[0] if not is_missing(label)]
        if (count := len(found)) == 1 and part.classes is None:
            raise ValueError(f"y holds one class, {found[0]}, and a classifier needs two or more.")
        if count > 2 and isinstance(part, Bernoulli):
            raise ValueError(
                f"Only binary classification is supported. Bernoulli takes two classes, but y "
                f"holds {count}. Use jp.likelihoods.Categorical()."
            )
        return labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not isinstance(self._target_part, Bernoulli)
        return tags


def _log_proba(fit: Any, x: Any) -> Any:
    return fit.log_proba(x)
