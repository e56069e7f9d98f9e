"""Agents on the Hugging Face hub."""

import re
from pathlib import Path

from rlshap.errors import RlshapError, require

HUB_ID = re.compile(r"(hf://[\w.-]+|sb3)/[\w.-]+")


def download(hub_id: str) -> Path:
    """The local folder that holds the repository's checkpoint, statistics and settings."""
    hub = require("huggingface_hub", "hub")
    try:
        return Path(hub.snapshot_download(hub_id.removeprefix("hf://"), allow_patterns=["*.zip", "*.yml", "*.pkl"]))
    except Exception as error:
        raise RlshapError(
            f"{hub_id} is not a path here, and the Hugging Face hub did not deliver it ({type(error).__name__}). "
            "Check the id and the connection, or download the files and give their folder."
        ) from error
