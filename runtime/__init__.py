"""Inference: the engine, its back ends and the bundle format. It knows no torch, HTTP or Ray."""

import os

# ONNX Runtime reads this when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
