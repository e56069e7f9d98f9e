"""A methods paragraph for a paper, from what the run really did."""

from rlshap.report.wording import replacement
from rlshap.runs.folder import Run


def methods(run: Run) -> str:
    if "explanation" not in run:
        return ""
    values, version = run.explanation, run.info["versions"].get("rlshap", "")
    attrs = values.attrs
    episodes = f" from {attrs['background_episodes']} episodes" * bool(attrs["background_episodes"])
    kind = {"pool": "observations", "sample": "observations sampled", "kmeans": "KMeans centres"}[attrs["background"]]
    precision = {
        "exact": "Values were computed exactly, by enumeration.",
        "kernel": "Values were estimated with KernelSHAP.",
        "sampled": "Values were estimated by stratified, paired regression until the RMS standard error of each "
        "state's values was at most "
        f"{attrs['tolerance']:g} standard deviations of the output.",
    }
    sentences = [
        f"We explained {attrs['explained']} of the deterministic {run.info['agent']['algorithm']} policy with "
        f"Shapley values (rlshap {version}) at {values.sizes['state']:,} states.",
        f"Absent features were replaced by {attrs['removal']} removal against a background of "
        f"{attrs['background_rows']:,} {kind}{episodes}.",
        *[f"In each state {attrs['held_fixed']} was held fixed."] * bool(attrs["held_fixed"]),
        precision[attrs["method"]],
        "Feature importance is the mean absolute Shapley value, divided by each output's standard deviation and "
        "averaged over outputs (Engelhardt, Lange, "
        "Wiskott and Konen, 2024), corrected for sampling noise. Its 95% intervals combine resampling of whole "
        "episodes with the errors of the background and the estimator.",
    ]
    if "blinding" in run:
        seeds = "the same seeds in every condition" if run.blinding.attrs["paired"] else "unpaired episodes"
        sentences.append(
            f"To test it in closed loop, each feature in turn was replaced by {replacement(run.blinding)} for "
            f"{run.blinding.sizes['episode']} episodes, with {seeds}."
        )
    if "returns" in run:
        sentences.append(
            f"Shapley values of the return were computed from {run.returns.attrs['episodes']:,} episodes in which "
            "features outside the coalition were blinded throughout."
        )
    if "sensors" in run:
        sentences.append(
            f"A minimal sensor set was sought by {run.sensors.attrs['search']} search and tested on "
            f"{run.sensors.sizes['episode']} fresh seeds."
        )
    return " ".join(sentences)
