"""Run over `cuda_stand_ins`: what CUDA's provider makes of a bundle. Prints it as JSON.

Attention is the one kernel with restrictions beyond types. Each kind of call that the engine makes
of it on the CPU is made again on CUDA, whose kernel checks its inputs before it launches anything.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from attendant.runtime.backends.base import blank_source
from attendant.runtime.backends.cuda import PROVIDER
from attendant.runtime.backends.session import BoundSession, onnxruntime
from attendant.runtime.bundle.files import NATIVE
from attendant.runtime.bundle.transformer import open_bundle
from tests.decoding import Sampled, Workers, decode


def session(model, provider):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=[provider], enable_fallback=False
    )


def left_to_the_cpu(model):
    parts = session(model, PROVIDER).get_provider_graph_assignment_info()
    return [node.op_type for part in parts if part.ep_name != PROVIDER for node in part.get_nodes()]


def engine_runs(bundle):
    """The inputs of each run, with zeros for the caches."""
    runs, bind, run = [], BoundSession.__init__, BoundSession.run

    def noting_bind(self, session, caches, **only_read):
        bind(self, session, caches, **only_read)
        self.views = caches

    def noting_run(self, inputs, outputs=()):
        caches = {name: np.zeros(view.shape, view.dtype) for name, view in self.views.items()}
        runs.append(caches | {name: array.copy() for name, array in inputs.items()})
        return run(self, inputs, outputs)

    BoundSession.__init__, BoundSession.run = noting_bind, noting_run
    workers, prompts = Workers(bundle, rows=4, threads=1), [[5, 6, 7] * 30, [8, 9], [9]]
    if bundle.manifest.speech:
        prompts = [blank_source(bundle.manifest.shape)] * 2
    if bundle.manifest.kind == "decoder":
        for prompt in prompts:
            Sampled(workers, prompt, max_tokens=4, ignore_eos=True)
        workers.finish()
    else:
        decode(workers, prompts, beam_size=2, max_tokens=3)
    return runs


def attention_calls(model, runs):
    nodes = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"][:2]
    needed = {each.name for each in model.graph.input}
    names = sorted({name for node in nodes for name in node.input} - needed - {""})
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    on_cpu = session(model, "CPUExecutionProvider")
    for inputs in (run for run in runs if nodes and run.keys() >= needed):
        inputs = {name: inputs[name] for name in needed}
        values = inputs | dict(zip(names, on_cpu.run(names, inputs), strict=True))
        for node in nodes:
            yield node, {name: values[name] for name in node.input if name}


def rehearse(node, values, opsets):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in values.items()
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, node.output))
    graph = helper.make_graph([node], "attention", inputs, outputs)
    on_cuda = session(helper.make_model(graph, opset_imports=opsets, ir_version=10), PROVIDER)
    binding = on_cuda.io_binding()
    for name, value in values.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output(node.output[0], "cuda")
    for past, present in zip(node.input[3:5], node.output[1:3], strict=True):
        if past:
            cache = onnxruntime.OrtValue.ortvalue_from_numpy(values[past], "cuda")
            binding.bind_ortvalue_input(past, cache)
            binding.bind_ortvalue_output(present, cache)
        else:
            binding.bind_output(present, "cuda")
    on_cuda.run_with_iobinding(binding)


def main(folder):
    runs, report = engine_runs(open_bundle(folder)), {"on_cpu": [], "attention_calls": 0}
    graphs = [file for file in folder.glob("*.onnx") if file.name not in NATIVE.values()]
    for model in map(onnx.load, sorted(graphs)):
        report["on_cpu"] += left_to_the_cpu(model)
        if "MatMulIntegerToFloat" not in report["on_cpu"]:
            for node, values in attention_calls(model, runs):
                rehearse(node, values, model.opset_import)
                report["attention_calls"] += 1
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
