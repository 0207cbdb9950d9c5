"""The closed table: each covered class of scikit-learn, and its rule."""

import importlib

from samebits.sklearn import (
    _cluster,
    _compose,
    _decomposition,
    _gaussian_process,
    _kernels,
    _linear,
    _neighbors,
    _neural_network,
    _preprocessing,
    _trees,
)
from samebits.sklearn._rule import Rule

_LINEAR_REGRESSORS = """
ElasticNet ElasticNetCV HuberRegressor Lars LarsCV Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC
MultiTaskElasticNet MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV OrthogonalMatchingPursuit
OrthogonalMatchingPursuitCV QuantileRegressor RidgeCV SGDRegressor TheilSenRegressor
"""

# By name, so that a module of scikit-learn loads only if it is used.
_BY_MODULE: dict[str, dict[str, type[Rule]]] = {
    "cluster": {"KMeans MiniBatchKMeans": _cluster.KMeans},
    "compose": {"ColumnTransformer": _compose.ColumnTransformer},
    "decomposition": {"PCA": _decomposition.PCA, "TruncatedSVD": _decomposition.TruncatedSVD},
    "ensemble": {
        "ExtraTreesClassifier RandomForestClassifier": _trees.ForestClassifier,
        "ExtraTreesRegressor RandomForestRegressor": _trees.ForestRegressor,
        "GradientBoostingClassifier": _trees.BoostingClassifier,
        "GradientBoostingRegressor": _trees.Boosting,
        "HistGradientBoostingClassifier": _trees.HistogramClassifier,
        "HistGradientBoostingRegressor": _trees.HistogramRegressor,
    },
    "feature_selection": {"SelectKBest SelectPercentile VarianceThreshold": _preprocessing.Exact},
    "gaussian_process": {
        "GaussianProcessClassifier": _gaussian_process.Classifier,
        "GaussianProcessRegressor": _gaussian_process.Regressor,
    },
    "impute": {"MissingIndicator": _preprocessing.Exact, "SimpleImputer": _preprocessing.SimpleImputer},
    "kernel_ridge": {"KernelRidge": _kernels.KernelRidge},
    "linear_model": {
        _LINEAR_REGRESSORS: _linear.Regressor,
        "ARDRegression BayesianRidge": _linear.Bayesian,
        "GammaRegressor PoissonRegressor TweedieRegressor": _linear.Generalised,
        "LinearRegression": _linear.LinearRegression,
        "LogisticRegression LogisticRegressionCV": _linear.Logistic,
        "Perceptron RidgeClassifierCV": _linear.Classifier,
        "Ridge": _linear.Ridge,
        "RidgeClassifier": _linear.RidgeClassifier,
        "SGDClassifier": _linear.SGDClassifier,
    },
    "neighbors": {
        "KNeighborsClassifier": _neighbors.Classifier,
        "KNeighborsRegressor": _neighbors.Regressor,
        "NearestNeighbors": _neighbors.Neighbors,
    },
    "neural_network": {"MLPClassifier": _neural_network.Classifier, "MLPRegressor": _neural_network.Network},
    "pipeline": {"FeatureUnion": _compose.FeatureUnion, "Pipeline": _compose.Pipeline},
    "preprocessing": {
        "Binarizer KBinsDiscretizer MaxAbsScaler": _preprocessing.Exact,
        "OneHotEncoder OrdinalEncoder PolynomialFeatures": _preprocessing.Exact,
        "FunctionTransformer": _preprocessing.FunctionTransformer,
        "MinMaxScaler": _preprocessing.MinMaxScaler,
        "Normalizer": _preprocessing.Normalizer,
        "RobustScaler": _preprocessing.RobustScaler,
        "StandardScaler": _preprocessing.StandardScaler,
    },
    "svm": {
        "LinearSVC": _linear.Classifier,
        "LinearSVR": _linear.Regressor,
        "NuSVC SVC": _kernels.SupportVectorClassifier,
        "NuSVR OneClassSVM SVR": _kernels.SupportVectors,
    },
    "tree": {
        "DecisionTreeClassifier ExtraTreeClassifier": _trees.TreeClassifier,
        "DecisionTreeRegressor ExtraTreeRegressor": _trees.Tree,
    },
}

# Each class's module and rule.
TABLE = {
    name: (f"sklearn.{module}", rule)
    for module, rules in _BY_MODULE.items()
    for names, rule in rules.items()
    for name in names.split()
}


def rule_for(kind: type) -> type[Rule] | None:
    """Only for the class itself: a subclass may compute in its own way."""
    if kind.__name__ not in TABLE:
        return None
    module, rule = TABLE[kind.__name__]
    return rule if getattr(importlib.import_module(module), kind.__name__) is kind else None


def why_not_covered(kind: type) -> str:
    name = kind.__name__
    base = next((each.__name__ for each in kind.__mro__ if rule_for(each)), None)
    if kind.__module__.startswith("sklearn.model_selection"):
        advice = "Wrap the estimator inside it, or its best_estimator_"
    elif base:
        advice = f"A subclass of {base} may compute in its own way. Use {base} itself"
    else:
        advice = "Use one that docs/sklearn.md lists"
    return (
        f"{name} is not an estimator that samebits covers. {advice}, or pass allow=[{name!r}] for stock bits"
    )
