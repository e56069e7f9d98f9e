"""Files that torch writes: TorchScript and `torch.export` programs, and training checkpoints."""

import io
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlshap.errors import RlshapError
from rlshap.file_kinds import FileKind, kind_of, reading, zip_members
from rlshap.loaders.bare import bare_agent
from rlshap.loaders.base import Loader, LoadOptions

TORCHSCRIPT = "constants.pkl"
SAVED_OBJECT = "data.pkl"
EXPORTED_PROGRAM = ("archive_format", "serialized_exported_program.json")


def _holds(path: Path, *names: str) -> bool:
    return any(member.rpartition("/")[2] in names for member in zip_members(path))


class TorchFileLoader(Loader):
    description = "TorchScript and torch.export files; checkpoints of rsl_rl, rl_games and skrl"

    def recognises(self, source: Any) -> bool:
        if not isinstance(source, Path) or not source.is_file():
            return False
        return kind_of(source) is FileKind.LEGACY_TORCH or _holds(source, SAVED_OBJECT, *EXPORTED_PROGRAM)

    def load(self, source: Path, options: LoadOptions) -> Any:
        """Return a checkpoint as an Agent, and a program as a torch module."""
        if not _holds(source, TORCHSCRIPT, *EXPORTED_PROGRAM):
            from rlshap.loaders.checkpoints.policy import checkpoint_policy

            return bare_agent(checkpoint_policy(source, options), replace(options, activation=None))
        if not options.trust_code:
            raise RlshapError(
                f"{source} is a program, and loading it runs it. If you trust it, pass --trust-code (trust_code=True)."
            )
        import torch
        from torch.export.passes import move_to_device_pass

        from rlshap.runtime import torchscript

        with reading(source, "a TorchScript or torch.export file", FileKind.ZIP), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if not _holds(source, TORCHSCRIPT):
                program = torch.export.load(io.BytesIO(source.read_bytes()))
                return move_to_device_pass(program, "cpu").module(check_guards=False)
            return torchscript.from_bytes(source.read_bytes()).eval()
