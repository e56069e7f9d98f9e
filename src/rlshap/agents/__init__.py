"""Checkpoint, module, ONNX file or callable → one Agent."""
