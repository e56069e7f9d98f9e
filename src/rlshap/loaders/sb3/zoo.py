"""Finding a checkpoint's companions: RL Zoo's folder layout, the Hugging Face one, or a bare zip."""

import ast
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rlshap.errors import RlshapError, reading, require

STATISTICS = re.compile(r"vec_?norm(ali[sz]e)?", re.IGNORECASE)
HUB_ID = re.compile(r"(hf://[\w.-]+|sb3)/[\w.-]+")


@dataclass(frozen=True)
class ZooFiles:
    checkpoint: Path
    statistics: Path | None = None
    env: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def normalised(self) -> bool | None:
        """Whether the configuration says that observations were normalised."""
        if (setting := _literal(self.config.get("normalize"))) is None:
            return None
        return bool(setting.get("norm_obs", True) if isinstance(setting, dict) else setting)


class _Loader(yaml.SafeLoader):
    """Safe YAML, plus the two Python tags that the Zoo writes. Any other object reads as None."""


_Loader.add_constructor(
    "tag:yaml.org,2002:python/object/apply:collections.OrderedDict",
    lambda loader, node: dict(*loader.construct_sequence(node, deep=True)),  # type: ignore[arg-type]
)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", lambda loader, node: loader.construct_sequence(node))  # type: ignore[arg-type]
_Loader.add_multi_constructor("tag:yaml.org,2002:python/name:", lambda loader, name, node: name)
_Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda loader, suffix, node: None)


def download(hub_id: str) -> Path:
    hub = require("huggingface_hub", "hub")
    repository = hub_id.removeprefix("hf://")
    try:
        return Path(hub.snapshot_download(repository, allow_patterns=["*.zip", "*.yml", "*.pkl"]))
    except Exception as error:
        raise RlshapError(
            f"{hub_id} is not a path here, and the Hugging Face hub did not deliver it ({type(error).__name__}). "
            "Check the id and the connection, or download the files and give their folder."
        ) from error


def locate(path: Path, *, find_statistics: bool = True) -> ZooFiles:
    checkpoint = _checkpoint_in(path) if path.is_dir() else path
    homes = [checkpoint.parent / checkpoint.stem, checkpoint.parent]
    homes += [
        found.parent
        for found in checkpoint.parent.glob("*/args.yml")
        if checkpoint.parent.name.startswith(found.parent.name)
    ]
    home = next(
        (folder for folder in homes if (folder / "args.yml").is_file() or (folder / "config.yml").is_file()), None
    )
    statistics = _statistics_for(checkpoint, home or homes[0]) if find_statistics else None
    if home is None:
        return ZooFiles(checkpoint, statistics)
    config, arguments = _read_yaml(home / "config.yml"), _read_yaml(home / "args.yml")
    with reading(home / "config.yml", "RL Zoo settings"):
        env_kwargs = dict(_literal(config.get("env_kwargs")) or {}) | dict(arguments.get("env_kwargs") or {})
    env = arguments.get("env") if isinstance(arguments.get("env"), str) else None
    return ZooFiles(checkpoint, statistics, env, env_kwargs | _read_yaml(home / "env_kwargs.yml"), config)


def _checkpoint_in(folder: Path) -> Path:
    zips = sorted(path for path in folder.glob("*.zip") if path.name != "train_eval_metrics.zip")
    final = [path for path in zips if path.stem != "best_model" and not path.stem.endswith("_steps")] or zips
    if len(final) != 1:
        found = f"several checkpoints ({', '.join(path.name for path in final[:5])})" if final else "no .zip checkpoint"
        deeper = "" if final else next((f", such as {path}" for path in sorted(folder.glob("*/*.zip"))), "")
        raise RlshapError(f"{folder} holds {found}. Give the path of the checkpoint itself{deeper}.")
    return final[0]


def _statistics_for(checkpoint: Path, home: Path) -> Path | None:
    """A file named after the checkpoint, as CheckpointCallback writes them, else the one with a plain name."""
    found = sorted(
        {p for folder in (checkpoint.parent, home) for p in folder.glob("*.pkl") if STATISTICS.search(p.stem)}
    )

    def rest(path: Path) -> str:
        return re.sub(r"[\W_]|stats", "", STATISTICS.sub("", path.stem))

    matches = [p for p in found if rest(p) == rest(checkpoint)] or [p for p in found if not rest(p)]
    if not matches and len(list(checkpoint.parent.glob("*.zip"))) == 1:
        matches = found
    if len({path.read_bytes() for path in matches}) > 1:
        raise RlshapError(
            f"Several statistics files could belong to {checkpoint.name}: {', '.join(map(str, matches))}. "
            "Name the right one with --vecnormalize (vecnormalize=)."
        )
    return matches[0] if matches else None


def _read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    with reading(path, "RL Zoo settings"):
        return dict(yaml.load(path.read_bytes(), _Loader) or {})


def _literal(value: Any) -> Any:
    """The Zoo's Python expressions, such as "dict(norm_obs=True)", parsed and never evaluated."""
    if not isinstance(value, str):
        return value
    try:
        tree = ast.parse(value.strip(), mode="eval").body
        if isinstance(tree, ast.Call) and getattr(tree.func, "id", None) == "dict":
            return {keyword.arg: ast.literal_eval(keyword.value) for keyword in tree.keywords}
        return ast.literal_eval(tree)
    except (SyntaxError, ValueError) as error:
        raise RlshapError(
            f"The Zoo setting {value!r} is code, which rlshap does not run. Write its plain value into config.yml."
        ) from error
