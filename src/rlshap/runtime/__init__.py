"""A policy as a fast function, in ONNX Runtime, torch or plain Python."""
