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
6. estimators: the three entry points. `sampled` is the default, beside `exact` and `kernel_shap`.

The rest stands apart: conditional and conditional_game (another way to fill in absent players), background_error
(the error that comes from the background itself), interactions (indices for two players), rounding (products with
fewer bits), scheduler (threads and progress) and tuning (the constants). "The paper" is Engelhardt, Lange, Wiskott
and Konen (2024), on the reliability of SHAP values in reinforcement learning.

Words that are used throughout:

    state           one input of the model that is to be explained; each has its own game
    row             one background observation, or one seed; v(S) is the weighted mean of the payoffs over the rows
    mask            a coalition as booleans, one per player
    query           one payoff, that is, one coalition on one row for one state
    pair            a coalition and its complement on the same row, which takes two queries
    size            the number of players in a coalition, or on a pair's smaller side
    design          a list of pairs; it does not depend on the state
    stratum         a run of similar rows, which gets its own share of a design and its own regression
    pilot           the first design, whose errors show how much more sampling each state needs
    replicate       one of 32 sums of residuals with random signs; their squares add up to the variance
    unit            what an output's errors are measured in, usually its standard deviation
    effective size  a measure of sampling effort to which the variance is inversely proportional
    budget          a limit on a job's queries, or the effective size that a plan gives to one state
    innovation      what is left of a state's game after subtracting a combination of similar states' games
"""
