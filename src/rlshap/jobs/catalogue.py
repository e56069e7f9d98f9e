"""The studies that jobs run, each declared once. report/chapters declares how each is reported."""

from typing import Any

import numpy as np
import xarray as xr

import rlshap
from rlshap.jobs.fault_studies import DATA_SHEET, DEAD_SENSORS, FADE_MARGINS, JOINT_BUDGET, MARGINS
from rlshap.jobs.field_studies import DIAGNOSIS, FAILURE, LOG, MOMENTS, WHY, WINDOW
from rlshap.jobs.forecast import Speeds
from rlshap.jobs.image_studies import HIDING, SALIENCY_CHECKS, not_for_images, too_many_regions, unbroken_steps
from rlshap.jobs.study import Cost, Job, Study
from rlshap.registry import Registry
from rlshap.shapley.conditional import why_no_mixture
from rlshap.studies.policy.background_values import budget_for

TIMELINE_TOLERANCE = 0.02
SHOWN_MOMENTS = 5
MOST_FEATURES_IN_PAIRS = 100
INTERACTION_STATES = 32
# The conditional and the critic's importance are only set beside the main ranking, so they are made more coarsely.
SIDE_STATES = 300
CONDITIONAL_TOLERANCE = 0.03
CRITIC_TOLERANCE = 0.02
PLAYED_SHARE = 0.6  # of the episodes of blinding, if it stops early
BLINDED_LENGTH = 0.7  # an episode with many features blinded, as a share of one with a single feature blinded


def _explain(job: Job) -> xr.Dataset:
    own = job.settings.only("n_states", "tolerance", "method", "removal", "reduce", "background_size")
    return rlshap.explain(job.agent, job.episodes, **job.policy_options, **own)


EXPLANATION = Study(
    "explanation",
    _explain,
    depth="explain",
    settings=("n_states", "tolerance", "method", "removal", "reduce", "background_size", "target"),
    cost=lambda job, speeds: speeds.main_explanation(),
)
IMPORTANCE = Study(
    "importance",
    lambda job: rlshap.importance(job.results["explanation"], seed=job.settings.seed),
    depth="explain",
    needs=("explanation",),
)


def _blind(job: Job) -> xr.Dataset:
    settings = job.settings
    options: dict[str, Any] = job.blinding_options | {
        "protocol": settings.protocol,
        "stop_early": settings.stops_blinding_early,
    }
    return rlshap.blind(job.agent, episodes=settings.most_blind_episodes, **options)


def _blinding_cost(job: Job, speeds: Speeds) -> Cost:
    baselines = 2 if job.agent.idle_outputs is None else 3
    share = PLAYED_SHARE if job.settings.stops_blinding_early else 1
    most = speeds.playing((len(job.groups) + baselines) * job.settings.most_blind_episodes)
    return Cost(f"{most.work}{' at most' if share < 1 else ''}", share * most.seconds)


def _is_quick_to_set_up(job: Job) -> bool:
    """Conditional removal first fits a mixture, and the paper's reference has to wait for the explanation."""
    return job.settings.removal != "conditional" and job.settings.protocol != "paper"


BLINDING = Study(
    "blinding",
    _blind,
    needs_simulator=True,
    settings=("blind_episodes",),
    obstacle=too_many_regions,
    starts_early=_is_quick_to_set_up,
    cost=_blinding_cost,
)
AGREEMENT = Study(
    "agreement",
    lambda job: rlshap.agreement(job.results["importance"], job.results["blinding"]),
    needs=("importance", "blinding"),
    needs_simulator=True,
)


def _timeline(job: Job) -> xr.Dataset:
    settings = job.settings
    return rlshap.timeline(
        job.agent,
        unbroken_steps(job),
        steps=settings.timeline_steps,
        around=_moments_to_show(job),
        tolerance=TIMELINE_TOLERANCE,
        removal=settings.removal,
        **job.policy_options,
    )


def _moments_to_show(job: Job) -> list[int] | None:
    """The rows of a log's most unusual moments, unless the timeline has room for the whole log."""
    if "moments" not in job.results or not job.results["moments"].sizes["moment"]:
        return None
    is_one_piece = "segment" not in job.episodes.coords or not job.episodes["segment"].any()
    if is_one_piece and job.episodes.sizes["step"] <= job.settings.timeline_steps:
        return None
    return job.results["moments"]["moment_row"].values[:SHOWN_MOMENTS].tolist()


def _first_episode_length(job: Job) -> int:
    return int(job.episodes["length"][0]) if "length" in job.episodes else job.episodes.sizes["step"]


def _timeline_cost(job: Job, speeds: Speeds) -> Cost:
    return speeds.explaining(min(job.settings.timeline_steps, _first_episode_length(job)), TIMELINE_TOLERANCE)


TIMELINE = Study("timeline", _timeline, settings=("timeline_steps",), cost=_timeline_cost)


def _background(job: Job) -> xr.Dataset:
    settings = job.settings
    own = settings.only("repeats", "episodes", "protocol", "stochastic")
    own |= {"sizes": settings.background_sizes, "n_states": settings.background_states}
    own["rough"] = settings.protocol != "paper"
    return rlshap.background_study(job.agent, job.episodes, **job.policy_options, **own)


def _background_cost(job: Job, speeds: Speeds) -> Cost:
    settings = job.settings
    sizes = [*settings.background_sizes, *settings.background_sizes, speeds.n_steps]
    n_states = min(settings.background_states, speeds.n_steps)
    n_features = len(job.groups)
    per_state = sum(min(budget_for(size, n_states, n_features), 2 ** min(n_features, 30) * size) for size in sizes)
    budget_used, clustering_seconds = (0.7, 1.5) if settings.protocol == "paper" else (0.15, 0.5)
    seconds = budget_used * n_states * per_state / speeds.evaluations_per_second + clustering_seconds
    return Cost(f"{len(sizes) * settings.repeats} backgrounds", settings.repeats * seconds)


BACKGROUND = Study(
    "background",
    _background,
    settings=("background_states", "background_sizes", "repeats"),
    obstacle=not_for_images,
    cost=_background_cost,
)


def _too_few_or_many_features(job: Job) -> str | None:
    if len(job.groups) < 2:
        return "It takes at least 2 features."
    if len(job.groups) > MOST_FEATURES_IN_PAIRS:
        return f"It takes at most {MOST_FEATURES_IN_PAIRS} features. Join them with --groups."
    return too_many_regions(job)


def _returns_cost(job: Job, speeds: Speeds) -> Cost:
    from rlshap.studies.closed_loop.returns import EPISODES_PER_FEATURE

    if job.settings.max_steps is None:
        return speeds.playing(EPISODES_PER_FEATURE * len(job.groups), BLINDED_LENGTH)
    return speeds.playing(job.settings.max_steps // _first_episode_length(job))


RETURNS = Study(
    "returns",
    lambda job: rlshap.explain_return(job.agent, max_steps=job.settings.max_steps, **job.blinding_options),
    depth="deep",
    needs_simulator=True,
    settings=("max_steps",),
    obstacle=_too_few_or_many_features,
    cost=_returns_cost,
)


def _deletion_episodes(job: Job) -> int:
    return max(4, job.settings.most_blind_episodes // 6)


def _deletion(job: Job) -> xr.Dataset:
    labels = {"importance": "SHAP importance", "returns": "return Shapley value", "blinding": "single blinding"}
    rankings = {label: job.results[name] for name, label in labels.items()}
    return rlshap.deletion_curves(job.agent, rankings, episodes=_deletion_episodes(job), **job.blinding_options)


def _deletion_cost(job: Job, speeds: Speeds) -> Cost:
    n_curves = 8
    return speeds.playing(n_curves * min(len(job.groups), 12) * _deletion_episodes(job), BLINDED_LENGTH)


DELETION = Study(
    "deletion",
    _deletion,
    depth="deep",
    needs=("importance", "blinding", "returns"),
    needs_simulator=True,
    obstacle=_too_few_or_many_features,
    cost=_deletion_cost,
)


def _sensors(job: Job) -> xr.Dataset:
    episodes = 3 * job.settings.most_blind_episodes
    return rlshap.select_sensors(job.agent, share=job.settings.share, episodes=episodes, **job.blinding_options)


SENSORS = Study(
    "sensors",
    _sensors,
    depth="deep",
    needs_simulator=True,
    settings=("share",),
    obstacle=_too_few_or_many_features,
    cost=lambda job, speeds: speeds.playing(30 * len(job.groups) + 12 * job.settings.most_blind_episodes),
)


def _interactions(job: Job) -> xr.Dataset:
    n_states = min(job.settings.n_states, INTERACTION_STATES)
    return rlshap.interactions(
        job.agent, job.episodes, n_states=n_states, removal=job.blinding_options["removal"], **job.policy_options
    )


def _interactions_cost(job: Job, speeds: Speeds) -> Cost:
    evaluations = 3 * INTERACTION_STATES * 2**16  # fitting the indices takes about twice as long as the policy does
    return Cost(f"{INTERACTION_STATES} states", evaluations / speeds.evaluations_per_second)


INTERACTIONS = Study(
    "interactions", _interactions, depth="deep", obstacle=_too_few_or_many_features, cost=_interactions_cost
)


def _why_no_realism(job: Job) -> str | None:
    return "Blurred images are never real ones." if job.settings.removal == "blur" else too_many_regions(job)


def _realism(job: Job) -> xr.Dataset:
    if job.pool is not job.episodes:
        return rlshap.off_distribution(job.agent, job.episodes, **job.policy_options)
    # A log is its own background, so its second half is compared with its first.
    later = np.arange(job.pool.sizes["step"]) >= job.pool.sizes["step"] // 2
    options: dict[str, Any] = job.policy_options | {"background": job.pool.isel(step=~later)}
    return rlshap.off_distribution(job.agent, job.pool.isel(step=later), **options)


REALISM = Study("realism", _realism, depth="deep", obstacle=_why_no_realism)


def _side_importance(job: Job, **options: Any) -> xr.Dataset:
    options = job.policy_options | {"n_states": min(job.settings.n_states, SIDE_STATES)} | options
    return rlshap.importance(rlshap.explain(job.agent, job.episodes, **options))


def _side_cost(speeds: Speeds, tolerance: float, slowdown: float) -> Cost:
    return Cost(f"{SIDE_STATES} states", slowdown * speeds.explaining(SIDE_STATES, tolerance).seconds)


def _why_no_conditional_importance(job: Job) -> str | None:
    if job.settings.removal == "conditional":
        return "The main explanation uses conditional removal already."
    return why_no_mixture(job.pool.sizes["step"], job.agent.layout.width)


CONDITIONAL_IMPORTANCE = Study(
    "conditional_importance",
    lambda job: _side_importance(job, removal="conditional", tolerance=CONDITIONAL_TOLERANCE),
    depth="deep",
    obstacle=_why_no_conditional_importance,
    cost=lambda job, speeds: _side_cost(speeds, CONDITIONAL_TOLERANCE, slowdown=10),
)


def _why_no_critic_importance(job: Job) -> str | None:
    if job.target == "value":
        return "The main explanation is of the critic already."
    if "value" not in job.agent.targets:
        return job.agent.withheld_targets.get("value", "The agent has no critic that can be explained.")
    return None


CRITIC_IMPORTANCE = Study(
    "critic_importance",
    lambda job: _side_importance(job, target="value", tolerance=CRITIC_TOLERANCE, removal=job.settings.removal),
    depth="deep",
    obstacle=_why_no_critic_importance,
    cost=lambda job, speeds: _side_cost(speeds, CRITIC_TOLERANCE, slowdown=4),
)

STUDIES: Registry[Study] = Registry(
    "rlshap.studies",
    [
        LOG,
        EXPLANATION,
        IMPORTANCE,
        SALIENCY_CHECKS,
        HIDING,
        MOMENTS,
        TIMELINE,
        BACKGROUND,
        BLINDING,
        AGREEMENT,
        FADE_MARGINS,
        RETURNS,
        DELETION,
        SENSORS,
        INTERACTIONS,
        REALISM,
        CONDITIONAL_IMPORTANCE,
        CRITIC_IMPORTANCE,
        MARGINS,
        DEAD_SENSORS,
        JOINT_BUDGET,
        DATA_SHEET,
        FAILURE,
        WHY,
        WINDOW,
        DIAGNOSIS,
    ],
)
