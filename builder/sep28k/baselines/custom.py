"""Adapters for the models that users bring: `Model` objects and scikit-learn classifiers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit
lazy from sklearn.base import BaseEstimator, clone, is_classifier
lazy from sklearn.multioutput import MultiOutputClassifier
lazy from sklearn.pipeline import Pipeline

from sep28k.baselines.features import (
    BaseModel,
    FeaturesLike,
    ModelFeatures,
    is_specified,
    resolve_features,
)
from sep28k.baselines.model import Abilities, Detector, Model, Training
from sep28k.baselines.paper.classifiers import ClassifierModel, Scorer, Trial, ensure_layer_axis
from sep28k.baselines.paper.linear import rank_layers
from sep28k.errors import InputError

#: Probabilities are clipped by this much, so that their logits are finite.
_EPSILON = 1e-6


def wrap_custom_model(model: object, features: FeaturesLike, layer: int | None) -> BaseModel:
    """Return the `BaseModel` for an object that was given in place of a model's name."""
    if isinstance(model, BaseModel):
        if layer is not None or is_specified(features):
            raise InputError(f"This {model.name} model has its features and layer already.")
        return model
    if isinstance(model, Model):
        if isinstance(model, type):
            raise InputError(f"Give a model, not its class: {model.__name__}(...).")
        if layer is not None:
            raise InputError(f"The {model.name} model takes no layer.")
        source = resolve_features(features) if is_specified(features) else ModelFeatures(model)
        return CustomModel(source, model=model)
    if not (isinstance(model, BaseEstimator) and is_classifier(model)):
        raise InputError(
            f"{model!r:.80} is not a model. Give a model's name, a scikit-learn classifier such as "
            "SVC(), or an object with name, settings, features and fit. An encoder goes in "
            "features=."
        )
    # Each class gets a copy anyway, which is all that this meta-estimator does.
    classifier = model.estimator if isinstance(model, MultiOutputClassifier) else model
    return EstimatorModel(resolve_features(features), layer, classifier=classifier)


@dataclass(frozen=True)
class CustomModel(BaseModel):
    """A user's `model`, with its own features or with those of `source`."""

    model: Model = field(kw_only=True)

    @property
    def name(self) -> str:
        """The model's name."""
        return self.model.name

    @property
    def can(self) -> Abilities:
        """The declared abilities. Without them, the detector is checked after training."""
        declared = getattr(self.model, "can", None)
        return declared if isinstance(declared, Abilities) else Abilities(save=True, leave_out=True)

    @property
    def settings(self) -> Mapping[str, Any]:
        """The model's settings, and the features that replace its own."""
        description = self.source.description
        return {**self.model.settings, **({"encoder": description} if description else {})}

    def fit(self, training: Training) -> Detector:
        """Train the model on one fold."""
        return self.model.fit(training)


@dataclass(frozen=True)
class EstimatorModel(ClassifierModel):
    """A copy of `classifier` for each class, on the layer that ridge regression ranks first.

    It gets the vectors unscaled. It cannot be saved, since scikit-learn's only format is pickle.
    """

    can: ClassVar = replace(ClassifierModel.can, save=False)
    classifier: Any = field(kw_only=True)

    @property
    def name(self) -> str:
        """The class name of the classifier, or of a pipeline's last step."""
        classifier = self.classifier
        return type(classifier[-1] if isinstance(classifier, Pipeline) else classifier).__name__

    @property
    def settings(self) -> Mapping[str, Any]:
        """The features, and the classifier with its parameters."""
        return {**super().settings, "classifier": " ".join(repr(self.classifier).split())}

    def fit_classes(self, training: Training) -> list[Trial]:
        """Fit the classes in sequence, since a classifier controls its threads by `n_jobs`."""
        layers = rank_layers(training, self.list_layers(training.features), 1)
        return [self._fit_class(training, label, layer) for label, (layer,) in layers.items()]

    def _fit_class(self, training: Training, label: int, layer: int) -> Trial:
        """Fit the final classifier of one class, and one for each inner fold."""
        vectors = ensure_layer_axis(training.features)[:, layer]
        truth = training.truth[:, label].astype(int)

        def fit_rows(rows: np.ndarray) -> Scorer:
            return _fit_copy(self.classifier, vectors[rows], truth[rows], training.seed)

        final = fit_rows(training.train)
        held_out_scores = [
            (final if training.has_validation else fit_rows(fit))(vectors[held_out])
            for fit, held_out in training.holdouts
        ]
        return Trial(
            lambda features: final(ensure_layer_axis(features)[:, layer]),
            held_out_scores,
            final(vectors[training.train]),
            {"layer": layer + 1},
        )


def _fit_copy(classifier: Any, vectors: np.ndarray, truth: np.ndarray, seed: int) -> Scorer:
    """Fit a clone of `classifier`, with `seed` for every `random_state` that is None."""
    if truth.min() == truth.max():
        return lambda rows: np.full(len(rows), 2.0 * truth[0] - 1)
    copy = clone(classifier)
    seeds = {
        name: seed
        for name, value in copy.get_params().items()
        if name.endswith("random_state") and value is None
    }
    copy.set_params(**seeds).fit(vectors, truth)
    # scikit-learn's convention: a classifier has only the response methods that it supports.
    if decision_function := getattr(copy, "decision_function", None):
        return decision_function
    if predict_proba := getattr(copy, "predict_proba", None):
        return lambda rows: logit(
            predict_proba(rows)[:, 1].astype(np.float64).clip(_EPSILON, 1 - _EPSILON)
        )
    return lambda rows: copy.predict(rows).astype(np.float64)
