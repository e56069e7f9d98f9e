"""An audit's videos, and the pictures for the report's explorer."""

import math

import numpy as np
import xarray as xr

from rlshap.errors import RlshapError
from rlshap.execution.progress import announce
from rlshap.jobs.study import Job
from rlshap.report.overlay_film import film_saliency
from rlshap.report.parts import SALIENCY_FILM
from rlshap.results import flagged
from rlshap.rollouts.play import policy_mode
from rlshap.rollouts.video import still_frames
from rlshap.runs.writer import RunWriter
from rlshap.studies.closed_loop.videos import record_videos

MOST_PICTURES = 250
MOST_SURPRISES = 2


def film(run: RunWriter, job: Job) -> None:
    """Film the intact agent, its worst loss and its surprises. A failure here costs no other result."""
    if "timeline" in run and "image" in run.timeline.coords:
        film_saliency(run.timeline, run.folder / SALIENCY_FILM)
        if "agreement" not in run:
            return
    try:
        job.agent.environment()
        if "agreement" not in run:
            raise RlshapError("They show the episodes of the blinding study, which did not run.")
        worst_first = run.agreement.sortby("mean_return")
        worst = str(worst_first["feature"].values[0])
        for feature in dict.fromkeys([None, worst, *flagged(worst_first, "surprise")[:MOST_SURPRISES]]):
            announce(f"Filming the agent without {feature}." if feature else "Filming the agent with all features.")
            record_videos(
                job.agent,
                run.blinding,
                reference=job.reference,
                out=run.folder / "videos",
                feature=feature,
                groups=job.groups,
                ignore_checks=True,
            )
        run.info["not_run"].pop("videos", None)
        if "timeline" in run and "episode_seed" in run.timeline.attrs:
            run.result("frames", lambda: _pictures(job, run.timeline))
        run.save()
    except RlshapError as error:
        announce(f"There are no videos. {error}")
        run.skip("videos", str(error))


def _pictures(job: Job, timeline: xr.Dataset) -> xr.Dataset:
    """The JPEG files of every `stride`-th step, one after another in `jpeg`. Each ends at its entry of `end`."""
    n_steps = timeline.sizes["state"]
    stride = math.ceil(n_steps / MOST_PICTURES)
    seed = int(timeline.attrs["episode_seed"])
    pictures = still_frames(
        job.agent, seed, list(range(0, n_steps, stride)), policy=policy_mode(job.settings.stochastic)
    )
    return xr.Dataset(
        {
            "jpeg": ("byte", np.frombuffer(b"".join(pictures), np.uint8)),
            "end": ("frame", np.cumsum([len(picture) for picture in pictures])),
        },
        attrs={"stride": stride},
    )
