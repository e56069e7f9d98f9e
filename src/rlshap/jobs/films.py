"""An audit's videos, and the pictures for the report's explorer."""

import numpy as np
import xarray as xr

from rlshap.errors import RlshapError
from rlshap.execution.progress import announce
from rlshap.jobs.plan import Inputs, Settings, reference_of
from rlshap.rollouts.play import policy_name
from rlshap.rollouts.video import record_videos, still_frames
from rlshap.runs.folder import RunWriter

FRAMES = 250


def film(run: RunWriter, inputs: Inputs, settings: Settings) -> None:
    """The full agent, its worst loss and its surprises. A failure here costs no other result."""

    def frames() -> xr.Dataset:
        length = run.timeline.sizes["state"]
        stride = -(-length // FRAMES)
        policy = policy_name(settings.stochastic)
        pictures = still_frames(
            inputs.agent, int(run.timeline.attrs["episode_seed"]), list(range(0, length, stride)), policy=policy
        )
        ends = np.cumsum([len(picture) for picture in pictures])
        return xr.Dataset(
            {"jpeg": ("byte", np.frombuffer(b"".join(pictures), np.uint8)), "end": ("frame", ends)},
            attrs={"stride": stride},
        )

    try:
        inputs.agent.environment()
        found, folder = run.agreement.sortby("mean_return"), run.folder / "videos"
        reference = reference_of(inputs, settings, run)
        for feature in dict.fromkeys(
            [None, found["feature"].values[0], *found["feature"].values[found["surprise"].values][:2]]
        ):
            announce(f"Filming the agent {f'without {feature}' if feature else 'with all features'}.")
            record_videos(
                inputs.agent,
                run.blinding,
                reference=reference,
                out=folder,
                feature=feature and str(feature),
                groups=inputs.groups,
            )
        run.info["not_run"].pop("videos", None)
        if "episode_seed" in run.timeline.attrs:
            run.result("frames", frames)
        run.save()
    except RlshapError as error:
        announce(f"No videos: {error}")
        run.skip("videos", str(error))
