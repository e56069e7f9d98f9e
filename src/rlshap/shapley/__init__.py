"""Estimators of Shapley values. This package knows nothing of RL, files or xarray.

The Shapley value of player j in a game v with d players is

    φ_j = Σ_S |S|! (d − |S| − 1)! / d! · (v(S ∪ {j}) − v(S)),  over the coalitions S without j.

Here v(S) is a mean over rows, such as background observations, and there is one game per state. Summing over all
coalitions and rows is rarely affordable, so both are sampled. Read the modules in this order:

1. games: the interface that the estimators see. masking: the game of a model and a background.
2. design: which coalitions are evaluated on which rows. strata: the order of the rows, which makes that efficient.
3. regression: from one design's payoffs to an estimate. estimate: the type that holds it with its errors.
4. sampler: more designs, until the errors are small enough. budgets: how large those designs should be.
5. sharing and shared_sampler: a layer on top, which lets similar states share their work.
6. estimators: the three entry points, `exact`, `kernel_shap` and `sampled`.

The rest stands apart: conditional (another way to fill in absent players), influence (the error that comes from
the background itself), pairs (interactions), scheduler (threads and progress) and tuning (the constants).

Words that are used throughout:

    query    one payoff, that is, one coalition on one row for one state
    pair     a coalition and its complement on the same row, which takes two queries
    design   a list of pairs; it does not depend on the state
    mask     a coalition as booleans, one per player
"""
