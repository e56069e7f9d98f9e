"""The estimator's tuned constants. They decide how fast it is, and not what it converges to.

A docstring belongs to all the fields between it and the previous one.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Designs

    replicates: int = 32
    """Error replicates per estimate. With 32, a single standard error is known to about 13%."""
    pairs_per_player_in_stratum: int = 8
    """Each stratum has its own regression, which fewer pairs would make noisy."""
    least_pairs_per_player: int = 5
    """In any design. With fewer, its residuals say too little about its error."""
    most_pairs: int = 2**15
    most_mask_entries: int = 2**20
    """A larger design is drawn in several parts, so that its matrices stay in the processor's cache."""
    enumeration_slack: float = 1.25
    """All pairs of a size are taken if they are at most this many times its share, since that ends their noise."""
    designs_at_once: int = 6
    """Enough to keep the threads busy, and few enough to bound the memory."""

    # The pilot, which is the first design

    least_pilot: int = 80
    pilot_per_player: int = 10
    most_pilot_for_players: int = 384
    """Pairs. These measure the variance well enough to plan, and cost little beside what follows."""
    least_pilot_in_all: int = 3072
    """Pairs over all states together. A few states can afford a larger pilot, which plans better."""
    draws_per_kurtosis: int = 8
    """A kurtosis of k says that about one row in k carries the variance, and 8k draws all but surely meet it."""
    most_pilot_for_inputs: int = 384
    most_pilot_for_outputs: int = 4096
    """Caps on what the kurtosis of the inputs and of the outputs may ask for."""
    rare_row_deviations: float = 8
    most_rare_share: float = 0.02
    """A row with an input this many standard deviations out is rare. At most this share of the rows counts so."""
    rare_probe_states: int = 32
    least_rare_probes: int = 64
    rare_variance_ratio: float = 10
    """Rare rows are sampled apart if their payoffs vary this many times more than the others', in a small probe."""
    rare_error_share: float = 0.3
    """The share of the tolerance that the rare rows' error may take, which is 9% of the variance."""
    rare_budget_share: float = 1 / 8
    """Where the queries are limited, the rare rows may have this share of them."""

    # Planning

    size_exponent: float = 1.25
    """The variance from n pairs falls as n to the minus this, faster than 1/n because more pairs buy finer strata."""
    innovation_size_exponent: float = 1.05
    """The same for innovations. What finer strata remove is mostly common to all states, so they gain less."""
    top_up_margin: float = 0.08
    """Added to what a state still lacks, so that few states need yet another round."""
    least_top_up: float = 0.02
    """Also added, as a share of the effective size. It doubles each round, so that narrow misses soon end."""
    least_budget_left: float = 1 / 8
    """A plan is not shrunk to fit less than this share of the queries so far, which would hardly lower the error."""
    design_overhead: int = 2000
    """Drawing a design takes as long as evaluating this many pairs, plus its own pairs twice."""
    pairs_lost_per_player: int = 3
    """The degrees of freedom, in effect, that each design loses to its regression."""
    candidate_sizes: int = 48
    """How many design sizes the planner chooses among."""

    # Sharing between states

    most_neighbours: int = 32
    samples_per_neighbour: int = 32
    """The neighbours' weights are fitted on the very errors that they then cancel, so they must be few."""
    ridge: float = 0.01
    """On those weights, relative to the distance to the nearest neighbour."""
    reorderings: int = 2
    """Times that the states are sorted by their budgets. That saves a fifth of the queries."""
    saving_by_reordering: float = 0.1
    fitting_cost: int = 2000
    """Multiplications for each two states, against which the saving of one reordering is weighed."""
    most_shared_rounds: int = 4
    """Most jobs need one or two. The bound keeps a plan that makes no progress from going on."""
    rough_target_variance: float = 1.35
    first_target_variance: float = 1.1
    """What the first shared plan aims at, as a share of the allowed variance, after one pilot and after two.

    Both are above 1, because designs are rounded up, and because neighbours get more than was planned for them.
    """
    target_variance: float = 0.98
    """What later plans aim at."""
    second_pilot_share: float = 1 / 7
    most_second_pilot: int = 1500
    """A costly job spends this share of its planned pairs on a second pilot, to plan better."""
    saving_by_second_pilot: float = 0.15
    decomposition_cost: int = 12_000
    """Multiplications for each two states, against which that saving is weighed."""

    # Pruning the model, which removes the hidden units that are never active. It is checked on probes, which are
    # mixed inputs. What a removed unit would add elsewhere is far below the tolerance, and is not in the stderr.

    probes_per_state: int = 48
    """Mixed rows on which a pruned model must be right."""
    probed_tolerance: float = 0.01
    least_probe_share: float = 0.25
    """Another tolerance gets probes in inverse proportion, because what a pruned unit could add falls with them."""
    probes_for_one_state: int = 2048
    most_probes_for_few_states: int = 2**15
    """A few states get more probes each, because they do not probe for each other."""
    pruning_overhead: float = 2e8
    """What building the pruned model costs beside its probes, in multiplications."""

    # Multiplying with fewer bits (see `rounding`)

    rounding_probe_states: int = 32
    queries_per_rounding_probe: int = 6
    """So many faster queries repay one of the probe, which is evaluated both ways."""
    rounding_overhead: float = 4e9
    """What building the rounded model costs beside that, in multiplications."""
    most_rounding_share: float = 0.08
    """Of the allowed variance."""


TUNING = Tuning()
