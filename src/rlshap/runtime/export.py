"""Turning a torch module into an ONNX graph, with either of torch's two exporters."""

import io
import logging
import warnings
from contextlib import redirect_stderr

import torch
from torch import nn

from rlshap.runtime import torchscript


class NotExportable(Exception):
    """The module has to run in torch. The message says why."""


def to_onnx(module: nn.Module, example: torch.Tensor) -> bytes:
    """A graph of the module that takes any number of rows like those of `example`.

    The tracing exporter takes a fraction of a second, but torch has announced its removal. The one that is based
    on `torch.export` takes seconds, so it is the fallback.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return _by_tracing(module, example)
        except Warning as branch:
            raise NotExportable("its Python code depends on the values in a tensor") from branch
        except Exception:
            try:
                return _by_torch_export(module, example)
            except Exception as error:
                cause = error.__cause__ or error
                raise NotExportable(f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}") from error


def _by_tracing(module: nn.Module, example: torch.Tensor) -> bytes:
    # A trace would freeze a branch on the data. Torch's own modules branch on shapes only.
    warnings.filterwarnings("error", category=torch.jit.TracerWarning, module=r"(?!torch\.)")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        module = torchscript.traced(module, example)
    file = io.BytesIO()
    torch.onnx.export(
        module,
        (example,),
        file,  # type: ignore[arg-type]
        input_names=["rows"],
        output_names=["outputs"],
        dynamic_axes={"rows": {0: "batch"}, "outputs": {0: "batch"}},
        opset_version=17,
        training=torch.onnx.TrainingMode.PRESERVE,
        dynamo=False,
    )
    return file.getvalue()


def _by_torch_export(module: nn.Module, example: torch.Tensor) -> bytes:
    disabled_before = logging.root.manager.disable
    logging.disable()  # this exporter logs at length, and prints graphs when it fails
    try:
        with redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["rows"],
                output_names=["outputs"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(disabled_before)
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # stack traces, whose size would count as weights in `Function.cost`
        del node.metadata_props[:]
    return model.SerializeToString()
