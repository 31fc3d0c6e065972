"""Run a bundle in ONNX Runtime, without torch.

This lives beside the exporter so that a bundle is verified by the very code that will serve it.
"""

import os

# ONNX Runtime reads this when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
