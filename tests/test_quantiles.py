"""Student's quantiles, against SciPy's."""

import numpy as np
import pytest
import scipy.stats

from rlshap.quantiles import student_quantile


@pytest.mark.parametrize("probability", [0.5, 0.6, 0.95, 0.975, 0.9975, 1 - 1e-6])
def test_student_quantiles_are_scipys(probability):
    freedoms = [*range(1, 40), 99, 999, 10**4, 10**5]
    ours = [student_quantile(freedom, probability) for freedom in freedoms]
    np.testing.assert_allclose(ours, scipy.stats.t.ppf(probability, freedoms), rtol=1e-5, atol=1e-12)


def test_explain_does_not_wait_for_scipy(python):
    code = (
        "import sys, numpy as np, rlshap; rows = np.random.default_rng(0).random((50, 3))\n"
        "rlshap.importance(rlshap.explain(lambda x: x @ [1.0, 2.0, 3.0], rows, background=rows))\n"
        "print('scipy.special' in sys.modules)"
    )
    assert python(code) == "False\n"
