import numpy as np
import pytest
from scipy import stats

from motes.selection.abstention import binomial_cdf, fit_threshold

# The chance of an error at each confidence, which is uniform on [0, 1].
WORLDS = {
    "calibrated": lambda confidence: 0.5 * (1 - confidence),
    "just too risky everywhere": lambda confidence: np.full_like(confidence, 0.101),
    "overconfident at the top": lambda confidence: np.where(confidence > 0.8, 0.3, 0.03),
    "a long way near the limit": lambda confidence: 0.115 - 0.04 * confidence,
}


@pytest.mark.parametrize(("errors", "count"), [(0, 0), (0, 22), (3, 96), (40, 40), (9900, 100_000)])
def test_the_binomial_tail_is_exact(errors, count):
    assert binomial_cdf(errors, count, 0.1) == pytest.approx(stats.binom.cdf(errors, count, 0.1))


def broken_promises(fit, world, size, trials=500):
    rng, broken = np.random.default_rng(0), 0
    for _ in range(trials):
        confidence = rng.random(size)
        threshold = fit(confidence, rng.random(size) >= world(confidence))
        broken += threshold is not None and world(np.linspace(threshold, 1, 2001)).mean() > 0.1
    return broken / trials


@pytest.mark.parametrize("size", [60, 600])
@pytest.mark.parametrize("world", WORLDS)
def test_the_true_error_rate_is_kept_with_the_promised_probability(world, size):
    def fit(confidence, correct):
        return fit_threshold(confidence, correct, 0.1, 0.9)

    assert broken_promises(fit, WORLDS[world], size) <= 0.1


def test_a_threshold_from_the_observed_error_rate_would_break_the_promise():
    def fit(confidence, correct):
        passing = [t for t in np.arange(0, 0.9, 0.05) if correct[confidence >= t].mean() >= 0.9]
        return min(passing, default=None)

    assert broken_promises(fit, WORLDS["calibrated"], 600, trials=100) > 0.2


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_with_much_data_it_answers_nearly_all_it_could_on_any_scale(scale):
    rng = np.random.default_rng(0)
    confidence = rng.random(50_000)
    correct = rng.random(50_000) >= WORLDS["calibrated"](confidence)
    # Above t the error rate is (1 − t) / 4, so the best threshold is 0.6.
    assert 0.6 <= fit_threshold(confidence * scale, correct, 0.1, 0.9) / scale < 0.66


def test_too_few_problems_prove_nothing():
    assert fit_threshold(np.ones(20), np.ones(20, bool), 0.1, 0.9) is None
    assert fit_threshold(np.ones(40), np.ones(40, bool), 0.1, 0.9) == 0
