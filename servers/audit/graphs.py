"""The logs of runtimes that split a graph between an accelerator and something slower.

A comment names the source of the phrases below it. Most of them tell of placement only when verbose.
"""

import re
from collections.abc import Callable

from tokenplan.servers.audit.signs import RequiredLine, Runtime, Sign, always, fewer_than_all

_ALL_ON_CPU = "The whole graph runs on the CPU."
_PARTLY_ON_CPU = "Only {some} of {all} nodes run on the accelerator."
_CPU_PROVIDERS = r"(?:CPU|Xnnpack|Dnnl)ExecutionProvider"
_CPU_DELEGATES = r"TfLite(?:XNNPack|Flex)Delegate"
_QNN_PARTITIONS = r"nodes in the graph: (?P<all>\d{1,9}), number of nodes supported by QNN: (?P<some>\d{1,9})"
_DELEGATED = r"delegate: (?P<some>\d{1,9}) nodes delegated out of (?P<all>\d{1,9}) nodes"
_REPLACING = rf"Replacing (?P<some>\d{{1,9}}) out of (?P<all>\d{{1,9}}) node\(s\) with delegate \((?!{_CPU_DELEGATES})"
_DEVICES = r"(?:EXECUTION_DEVICES|Execution Devices):"
_DLA_ASKED = r"\[DlaLayer\]|useDLACore=\d"


def _left_on_cpu(pattern: str, sentence: str, when: Callable[[re.Match[str]], bool] = always) -> Sign:
    return Sign("nodes off the accelerator", pattern, sentence, when, fine_on_cpu=True)


def _left_on_gpu(pattern: str, after: str | None = None) -> Sign:
    return Sign(
        "nodes off the accelerator", pattern, "Layers that the DLA cannot run are left on the GPU.", after=after
    )


GRAPH_RUNTIMES = (
    # Its provider for ONNX Runtime: qnn_execution_provider.cc. Its delegate for LiteRT: Qualcomm AI Hub's logs.
    Runtime(
        "QNN",
        (r"supported by QNN", r"nodes in QNN EP", r"TfLiteQnnDelegate"),
        (
            RequiredLine(
                rf"nodes supported by QNN: \d|All nodes placed on \[QNN|{_REPLACING}|nodes delegated out of",
                "it does not say how many nodes QNN took; log at level INFO or below",
            ),
        ),
        (
            _left_on_cpu(_QNN_PARTITIONS, _PARTLY_ON_CPU, fewer_than_all),
            _left_on_cpu(r"Number of partitions supported by QNN EP: 0\b", _ALL_ON_CPU),
            _left_on_cpu(r"Unsupported nodes in QNN EP", "QNN does not support some nodes."),
        ),
        embeds=("ONNX Runtime", "LiteRT"),
    ),
    # ONNX Runtime 1.32: session_state.cc, onnxruntime_pybind_state.cc and onnxruntime_inference_collection.py.
    Runtime(
        "ONNX Runtime",
        (r":onnxruntime:", r"ExecutionProvider"),
        (
            # OpenVINO's provider may itself run on the CPU.
            RequiredLine(
                r"All nodes placed on \[(?!OpenVINO)|Node\(s\) placed on \[(?!OpenVINO)",
                "it does not say on which device the nodes run; set the session's log_severity_level to 0",
            ),
        ),
        (
            _left_on_cpu(rf"All nodes placed on \[{_CPU_PROVIDERS}\]", _ALL_ON_CPU),
            _left_on_cpu(
                rf"Node\(s\) placed on \[{_CPU_PROVIDERS}\]\. Number of nodes: (?P<count>\d{{1,9}})",
                "Nodes left on the CPU: {count}. Those that only compute shapes cost little.",
            ),
            _left_on_cpu(
                r"Some nodes were not assigned to the preferred execution providers",
                "Some nodes did not go to the preferred provider. Those that only compute shapes cost little.",
            ),
            _left_on_cpu(
                r"(?:Failed to create |Specified provider ')(?P<name>\w{1,30}ExecutionProvider)(?:\.|' is not)",
                "{name} is unavailable, so the graph goes to the next provider, at last the CPU.",
            ),
            _left_on_cpu(r"Falling back to \['CPUExecutionProvider'\] and retrying", _ALL_ON_CPU),
        ),
    ),
    # LiteRT 2.4: subgraph.cc, simple_delegate.cc and the GPU delegate. XNNPACK is created even when it gets no node.
    Runtime(
        "LiteRT",
        (r"TensorFlow Lite ", r"node\(s\) with delegate \(", r"nodes delegated out of", r"operations will run on the "),
        (
            RequiredLine(
                r"Replacing \d+ out of \d+ node\(s\) with delegate|nodes delegated out of",
                'it does not say how many nodes were delegated ("Replacing N out of N"); log at level VERBOSE',
            ),
        ),
        (
            _left_on_cpu(_REPLACING, _PARTLY_ON_CPU, fewer_than_all),
            _left_on_cpu(_DELEGATED, _PARTLY_ON_CPU, fewer_than_all),
            _left_on_cpu(
                rf"node\(s\) with delegate \({_CPU_DELEGATES}", "Nodes run on one of LiteRT's delegates for the CPU."
            ),
            _left_on_cpu(
                r"(?:the remaining|and all) (?P<count>[1-9]\d{0,9}) operations will run on the CPU",
                "Operations left on the CPU: {count}.",
            ),
        ),
    ),
    # benchmark_app of OpenVINO 2026.5. AUTO writes "(CPU)" while the CPU only stands in for a device that compiles.
    Runtime(
        "OpenVINO",
        (r"Loading OpenVINO Runtime", _DEVICES),
        (
            RequiredLine(
                rf"{_DEVICES}[ \[']*[A-Z]PU",
                "it does not name the devices that ran the model; print the compiled model's EXECUTION_DEVICES",
            ),
        ),
        (
            _left_on_cpu(rf"{_DEVICES}[ \[']*CPU(?![ ',]*\w)", _ALL_ON_CPU),
            _left_on_cpu(
                rf"{_DEVICES}[ \[']*(?:CPU[ ',]+\w|[\w.]{{1,20}}[\w.', ]{{0,80}}[ ',]CPU\b)",
                "The CPU is among the devices that run the graph.",
            ),
        ),
    ),
    # trtexec's logs in NVIDIA's issues and DLA tutorial. A build for the GPU alone lists [GpuLayer] too.
    Runtime(
        "TensorRT DLA",
        (_DLA_ASKED, r" on DLA[,.]"),
        (
            RequiredLine(
                r"\[DlaLayer\]", "it does not list the DLA's layers; give the log of the engine's build, verbose"
            ),
            RequiredLine(r"Layers [Rr]unning on GPU", "it ends before the list of the GPU's layers"),
            RequiredLine(r"Engine built in|&&&& PASSED", "it ends before the engine was built"),
        ),
        (
            _left_on_gpu(r"on DLA, falling back to GPU"),
            _left_on_gpu(r"Switching (?:to GPU for layer|.{1,300} device type to GPU)"),
            _left_on_gpu(r"\[GpuLayer\]", after=_DLA_ASKED),
        ),
    ),
    # The layer table in rknn-toolkit2's issues. Its input and output operators are always on the CPU.
    Runtime(
        "RKNN",
        (r" RKNN: ", r"OpType +DataType +Target"),
        (
            RequiredLine(
                r"OpType +DataType +Target", "it lacks the table of layers; convert the model with verbose=True"
            ),
            RequiredLine(r" OutputOperator +\w+ +CPU", "it ends before the table of layers does"),
        ),
        (
            _left_on_cpu(
                r"\d +(?!(?:In|Out)putOperator)(?P<name>\w{1,40}) +(?:U?INT\d+|B?FLOAT\d*|BOOL) +CPU\s",
                "{name} layers are left on the CPU.",
            ),
        ),
    ),
    # Logs of edgetpu_compiler 15 and 16 in public repositories.
    Runtime(
        "Edge TPU compiler",
        (r"Edge TPU Compiler version", r"Mapped to Edge TPU", r"operations that will run on Edge TPU"),
        (
            RequiredLine(
                r"Number of operations that will run on CPU: \d|Compilation succeeded!",
                "it lacks the compiler's summary; give all that edgetpu_compiler printed",
            ),
            RequiredLine(
                r"Total number of operations: \d|operations that will run on Edge TPU",
                "it lacks the count of operations; give all that edgetpu_compiler printed",
            ),
        ),
        (
            _left_on_cpu(
                r"Number of operations that will run on CPU: (?P<count>[1-9]\d{0,9})",
                "Operations left on the CPU: {count}.",
            ),
            _left_on_cpu(
                r"  (?:More than one subgraph is not supported|Tensor has unsupported rank"
                r"|Operation is (?:otherwise supported, but not mapped|working on an unsupported data type))",
                "Some operators are not mapped to the Edge TPU.",
            ),
            Sign(
                "on the CPU",
                r"streaming uncached model parameters: (?P<size>[0.]{0,9}[1-9][\d.]{0,9}[KMG]?i?B)",
                "{size} of the weights are streamed from host memory for each inference.",
                fine_on_cpu=True,
            ),
        ),
    ),
)
