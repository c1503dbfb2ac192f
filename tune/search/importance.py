"""How much each searched key matters to a search's first objective, by Optuna's PED-ANOVA."""

import warnings

import optuna
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from tune.search.history import History
from tune.search.samplers import create_study, distributions, parameters
from tune.spec.space import restore

FEWEST_POINTS, FEWEST_GOOD = 4, 5


def importances(history: History) -> dict[str, float]:
    """Return shares that add up to 1, the largest first, or none if the scores cannot tell.

    PED-ANOVA draws no random numbers, so the same points give the same shares. With halving they are those of
    the first rung, which is the only one that has every point.
    """
    scored = [(point.values, first[0]) for point in history.points if (first := point.scores[0])]
    if len(scored) < FEWEST_POINTS:
        return {}
    space = restore(history.search.space)
    shapes, study = distributions(space), create_study([1])
    study.add_trials(
        optuna.create_trial(value=score, params=parameters(space, values), distributions=shapes)
        for values, score in scored
    )
    good = min(0.5, max(0.1, FEWEST_GOOD / len(scored)))
    with warnings.catch_warnings(action="ignore"):  # of equal scores, which give no shares
        evaluator = PedAnovaImportanceEvaluator(target_quantile=good)
        weights = get_param_importances(study, evaluator=evaluator, normalize=False)
    total = sum(weights.values())
    return {key: value / total for key, value in weights.items()} if total > 1e-12 else {}
