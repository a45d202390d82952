import gzip
import json

import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.scenarios.records.audits import LogFacts
from tokenplan.servers.audit.fallbacks import audit_lines, audit_log
from tokenplan.servers.audit.lines import MAX_LOG_MB, MAX_QUOTE_CHARS
from tokenplan.servers.audit.startup import read_startup, startup_of

# Healthy logs, in each runtime's phrases.
VLLM = [
    "INFO [core.py:1] Initializing a V1 LLM engine (v0.30.1) with config: dtype=torch.float16, quantization=fp8, "
    "enforce_eager=False, cpu_offload_gb=0.0, 'cudagraph_mode': <CUDAGraphMode.FULL_AND_PIECEWISE: (2, 1)>",
    "INFO [cuda.py:2] Using FLASH_ATTN attention backend out of potential backends: ['FLASH_ATTN', 'FLEX_ATTENTION'].",
    "INFO [rocm.py:3] Using Torch SDPA backend for ViT model.",
    "INFO [base.py:4] Offloader set to NoopOffloader",
    "INFO [weight_utils.py:5] Time spent downloading weights for a/b: 40.5 seconds",
    "(Worker_TP0 pid=1) INFO Model loading took 7.5 GiB memory and 50.5 seconds",
    "(Worker_TP1 pid=2) INFO Model loading took 7.5 GiB memory and 49.0 seconds",
    "(Worker_TP0 pid=1) INFO torch.compile took 20.00 s in total",
    "(Worker_TP1 pid=2) INFO torch.compile took 21.00 s in total",
    "INFO GPU KV cache size: 1,234,560 tokens, Maximum concurrency for 8,192 tokens per request: 150.70x",
    "INFO Graph capturing finished in 5 secs, took 0.50 GiB",
    "INFO Kernel JIT monitor activated; monitored JIT compilations during inference will use mode=warn.",
    "WARNING Default vLLM sampling parameters have been overridden by the model: `{'temperature': 0.6, 'top_k': 20}`.",
    "INFO Starting vLLM server on http://127.0.0.1:8000",
]
SGLANG = [
    "server_args={'dtype': 'bfloat16', 'kv_cache_dtype': 'fp8_e5m2', 'quantization': None, 'device': 'cuda', "
    "'cuda_graph_config': {'decode': {'backend': 'full'}, 'prefill': {'backend': 'disabled'}}, "
    "'attention_backend': 'fa3', 'disable_cuda_graph': False, 'cpu_offload_gb': 0}",
    "[TP0] Load weight end. elapsed=12.50 s, type=Llama, quant=fp8, avail mem=60.00 GB",
    "[TP0] Entering DeepGEMM JIT Pre-Compile session.",
    "[TP0] Capture target decode CUDA graph end. bs=[1, 2], elapsed=3.00 s, mem usage=1.00 GB",
    "[TP1] Capture target decode CUDA graph end. bs=[1, 2], elapsed=4.00 s, mem usage=1.00 GB",
    "[TP0] Capture target prefill CUDA graph end. elapsed=2.00 s, mem usage=1.00 GB",
    "[TP0] max_total_num_tokens=400000, chunked_prefill_size=8192",
    "The server is fired up and ready to roll!",
]
TRTLLM = [
    "[TensorRT-LLM] TensorRT LLM version: 1.2.1",
    "Model init total -- 49.14s",
    "[TensorRT-LLM][INFO] [MemUsageChange] Allocated 0.56 GiB for max tokens in paged KV cache (8224).",
    "[TensorRT-LLM][INFO] [MemUsageChange] Allocated 68.69 GiB for max tokens in paged KV cache (643136).",
    "model='m' cuda_graph_config=CudaGraphConfig(max_batch_size=128) attn_backend='TRTLLM' enable_autotuner=True",
    "INFO:     Application startup complete.",
]
LAYERS = [
    "llama_model_loader: loaded meta data with 31 key-value pairs",
    "load_tensors: offloaded 33/33 layers to GPU",
    "load_tensors:   CPU_Mapped model buffer size =   281.81 MiB",
    "llama_context: Flash Attention was auto, set to enabled",
]
LLAMA = [*LAYERS, "main: server is listening on http://127.0.0.1:8080"]
OLLAMA = [
    'level=INFO source=server.go:433 msg="starting runner"',
    *LAYERS,
    'level=INFO source=device.go:245 msg="model weights" device=CPU size="1.1 GiB"',
    'level=INFO source=server.go:640 msg="llama runner started in 2.50 seconds"',
]
ONNX = ["[V:onnxruntime:, session_state.cc:1]  All nodes placed on [CUDAExecutionProvider]. Number of nodes: 9"]
QNN = ["[I:onnxruntime:, qnn.cc:1] QNN EP: 1, number of nodes in the graph: 88, number of nodes supported by QNN: 88"]
LITERT = [
    "INFO: Created TensorFlow Lite XNNPACK delegate for CPU.",
    "VERBOSE: Replacing 23 out of 23 node(s) with delegate (TfLiteGpuDelegateV2) node, yielding 1 partitions",
]
OPENVINO = [
    "[Step 2/11] Loading OpenVINO Runtime",
    "[ INFO ]   EXECUTION_DEVICES: ['(CPU)']",
    "[ INFO ] Execution Devices:['GPU.0']",
]
DLA = [
    "[TRT] [DlaLayer] {ForeignNode[a]}",
    "[TRT] ---------- Layers Running on GPU ----------",
    "Engine built in 9 sec.",
]
RKNN = [
    "D RKNN: [09:38:25.031] ID   OpType          DataType Target InputShape",
    "D RKNN: [09:38:25.031] 0    InputOperator   INT8     CPU    \\",
    "D RKNN: [09:38:25.031] 1    ConvRelu        INT8     NPU    (1,3,8,8)",
    "D RKNN: [09:38:25.031] 2    OutputOperator  INT8     CPU    (1,3,8,8)",
]
EDGE_TPU = [
    "Edge TPU Compiler version 16.0.1",
    "Off-chip memory used for streaming uncached model parameters: 0.00B",
    "Total number of operations: 33",
    "Compilation succeeded!",
]
HEALTHY = {
    "vLLM": VLLM,
    "SGLang": SGLANG,
    "TensorRT-LLM": TRTLLM,
    "llama.cpp": LLAMA,
    "Ollama": OLLAMA,
    "ONNX Runtime": ONNX,
    "QNN": QNN,
    "LiteRT": LITERT,
    "OpenVINO": OPENVINO,
    "TensorRT DLA": DLA,
    "RKNN": RKNN,
    "Edge TPU compiler": EDGE_TPU,
}
EAGER = "WARNING Enforce eager set, disabling torch.compile and CUDAGraphs."
FALLBACKS = {
    "eager mode": [
        ("vLLM", EAGER),
        ("vLLM", "Overriding cudagraph_mode FULL to NONE."),
        ("vLLM", "CUDAGraphMode.FULL is not supported; setting cudagraph_mode=NONE"),
        ("vLLM", "Overriding cudagraph_mode from FULL to PIECEWISE."),
        ("SGLang", "Cuda graph is disabled because deepep_mode=`normal`"),
        ("SGLang", "'disable_prefill_cuda_graph': False, 'disable_decode_cuda_graph': True"),
        ("SGLang", "'disable_prefill_cuda_graph': True, 'disable_decode_cuda_graph': False"),
        ("SGLang", "'cuda_graph_config': {'decode': {'backend': 'disabled', 'max_bs': 256}}"),
        ("SGLang", "'debug_cuda_graph': True"),
        ("TensorRT-LLM", "model='m' cuda_graph_config=None attn_backend='TRTLLM'"),
    ],
    "slow attention": [
        ("SGLang", "'attention_backend': 'flex_attention'"),
        ("TensorRT-LLM", "model='m' attn_backend='VANILLA'"),
        ("vLLM", "Using FLEX_ATTENTION attention backend out of potential backends: ['FLEX_ATTENTION']."),
        ("vLLM", "Cannot use ROCm custom paged attention kernel, falling back to Triton implementation."),
        ("SGLang", "Attention backend not specified. Use torch_native backend by default."),
        ("llama.cpp", "sched_reserve: Flash Attention was auto, set to disabled"),
        ("Ollama", 'msg="flash attention enabled but not supported by gpu"'),
    ],
    "slow quantization": [
        ("vLLM", "Your GPU does not have native support for FP8 computation"),
        ("vLLM", "MXFP4 linear layer is not implemented - falling back to UnquantizedLinearMethod."),
        ("SGLang", "Layer 'x' is not supported by AWQMarlin. Falling back to unoptimized AWQ kernels."),
    ],
    "slow kernel": [
        ("vLLM", "Using default MoE config. Performance might be sub-optimal!"),
        ("SGLang", "X has no SGLang implementation, falling back to Transformers implementation."),
    ],
    "on the CPU": [
        ("vLLM", "Total CPU offloaded parameters: 0.5"),
        ("SGLang", "[offloader] offload module_index=3 submodule=x"),
        ("llama.cpp", "load_tensors: offloaded 32/33 layers to GPU"),
        ("llama.cpp", "tensor blk.1.ffn_up_exps.weight (9 MiB q4_K) buffer type overridden to CUDA_Host"),
        ("llama.cpp", "llama_kv_cache:        CPU KV buffer size =   448.00 MiB"),
        ("Ollama", 'msg="offloaded 0/29 layers to GPU"'),
        ("Edge TPU compiler", "Off-chip memory used for streaming uncached model parameters: 1.50MiB"),
    ],
    "compiling under load": [
        ("vLLM", "Triton kernel JIT compilation during inference: _kernel. This causes a latency spike; consider"),
        ("vLLM", "torch.compile took 9.00 s in total"),
        ("vLLM", "Compilation of backbone finished in 3.10 [secs]."),
        ("vLLM", "Configuration: ('prompt', 4, 128) was not warmed-up!"),
        ("vLLM", "INFO ||NEURON_CC_WRAPPER||: Call compiler with cmd: neuronx-cc compile"),
        ("SGLang", "Entering DeepGEMM JIT Pre-Compile session."),
    ],
    "nodes off the accelerator": [
        ("ONNX Runtime", " Node(s) placed on [CPUExecutionProvider]. Number of nodes: 4"),
        ("ONNX Runtime", " All nodes placed on [CPUExecutionProvider]. Number of nodes: 2"),
        ("ONNX Runtime", "UserWarning: Specified provider 'CUDAExecutionProvider' is not in available provider names."),
        ("QNN", "number of nodes in the graph: 100, number of nodes supported by QNN: 99"),
        ("LiteRT", "Replacing 9 out of 10 node(s) with delegate (TfLiteNnapiDelegate) node"),
        ("LiteRT", "Replacing 10 out of 10 node(s) with delegate (TfLiteXNNPackDelegate) node"),
        ("LiteRT", "Ethos-U delegate: 1 nodes delegated out of 5 nodes with 1 partitions."),
        ("LiteRT", "55 operations will run on the GPU, and the remaining 255 operations will run on the CPU."),
        ("OpenVINO", "[ INFO ] Execution Devices:['CPU']"),
        ("OpenVINO", "[ INFO ] Execution Devices: [ GPU.0 CPU ]"),
        ("OpenVINO", "[ INFO ] EXECUTION_DEVICES: ['CPU', 'NPU']"),
        ("TensorRT DLA", "[TRT] [GpuLayer] REDUCE: pool"),
        ("TensorRT DLA", "Layer 'x' (SLICE): Unsupported on DLA. Switching this layer's device type to GPU."),
        ("RKNN", "D RKNN: [09:38:25.031] 7    Resize          FLOAT16  CPU    (1,3,8,8)"),
        ("Edge TPU compiler", "Number of operations that will run on CPU: 10"),
        ("Edge TPU compiler", "CONV_2D      12         More than one subgraph is not supported"),
    ],
}


@pytest.mark.parametrize("runtime", HEALTHY)
def test_a_healthy_log_is_clean_and_one_cut_short_is_not(runtime):
    audit = audit_lines(HEALTHY[runtime])
    assert (audit.status, audit.runtimes, audit.reason) == ("clean", (runtime,), None)
    assert audit_lines(HEALTHY[runtime][:-1]).status == "not audited"


@pytest.mark.parametrize(
    ("kind", "runtime", "line"),
    [(kind, runtime, line) for kind, examples in FALLBACKS.items() for runtime, line in examples],
)
def test_a_fallback_is_found_and_quoted(kind, runtime, line):
    [finding] = audit_lines([*HEALTHY[runtime], line]).findings
    assert (finding.kind, finding.line.split(), finding.count) == (kind, line.split(), 1)
    assert finding.line_number == len(HEALTHY[runtime]) + 1
    blamed = audit_lines([*HEALTHY[runtime], line], on_cpu=True).status == "findings"
    assert blamed == (kind not in ("on the CPU", "nodes off the accelerator") or runtime == "TensorRT DLA")


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([], "not a log of vLLM"),
        (["hello", "[TRT] [GpuLayer] CONVOLUTION: a build for the GPU"], "not a log of"),
        (VLLM[1:], "lacks the start-up part"),
        ([*VLLM, "INFO [tpu_runner.py:9] Init model"], "not compiled ahead"),
        ([LLAMA[0], LLAMA[-1]], "higher -lv"),
        (["[I:onnxruntime:, inference_session.cc:1] Initializing session."], "log_severity_level"),
        (["[V:onnxruntime:, a.cc:1]  All nodes placed on [OpenVINOExecutionProvider]."], "on which device"),
    ],
)
def test_a_log_that_could_hide_a_fallback_is_not_audited(lines, reason):
    audit = audit_lines(lines)
    assert audit.status == "not audited"
    assert reason in audit.reason


def test_ranks_repeat_one_finding_and_a_partial_log_says_that_there_may_be_more():
    audit = audit_lines([f"\x1b[1;36m(Worker_TP{rank} pid=7)\x1b[0;0m {EAGER}" for rank in range(300)])
    [finding] = audit.findings
    assert (finding.count, finding.line_number, finding.line) == (300, 1, f"(Worker_TP0 pid=7) {EAGER}")
    assert "start-up part" in audit.reason


def test_a_restarts_compiling_and_a_users_prompt_are_no_findings():
    assert audit_lines([*VLLM, f"Received request 1: prompt: '{EAGER}'", *VLLM]).status == "clean"


def test_a_quote_is_short_shows_the_phrase_and_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "from-hush")
    secrets = "'api_key': ['hush1', 'hush2'], --hf-token hush3 from-hush hf_" + "hush" * 8
    more = 'https://me:hush4@host/m?sig=hush5 password="hush 6" Authorization: Bearer hush7 max_tokens=5'
    path = tmp_path / "log"
    path.write_text(f"{'x ' * 5000}'enforce_eager': True, {secrets} {more} {'y' * 200_000}\n{EAGER}")
    assert audit_log(path).findings[0].line_number == 2
    path.write_text(path.read_text().splitlines()[0])
    line = audit_log(path).findings[0].line
    assert len(line) == MAX_QUOTE_CHARS
    assert "hush" not in line
    assert "'enforce_eager': True" in line
    assert "max_tokens=5" in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_ending(tmp_path, encoding, ending):
    path = tmp_path / "log"
    path.write_bytes(ending.join([*VLLM, "café", EAGER, ""]).encode(encoding))
    audit = audit_log(path)
    assert (audit.reason, audit.findings[0].line, audit.findings[0].line_number) == (None, EAGER, len(VLLM) + 2)


def test_progress_bars_and_dockers_own_file(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(f"first\n10%\r90%\r{EAGER}\n".encode())
    assert [(finding.line, finding.line_number) for finding in audit_log(path).findings] == [(EAGER, 2)]
    docker = [json.dumps({"log": line + "\n", "stream": "stderr"}, separators=(",", ":")) for line in OLLAMA]
    assert audit_lines(docker).status == "clean"


def test_a_file_that_cannot_be_audited_is_refused_with_the_cause(tmp_path):
    (tmp_path / "packed").write_bytes(gzip.compress(b"log"))
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_LOG_MB * 2**20 + 1)
    for name, cause in {"packed": "unpack it", "huge": "limit of 256 MB", "absent": "No such", "": "directory"}.items():
        with pytest.raises(InputError, match=cause):
            audit_log(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "as_gpu", "as_cpu"),
    [
        ("vllm", {"eager mode": 13, "on the CPU": 31}, "findings"),
        ("llamacpp", {"on the CPU": 15}, "clean"),
        ("ollama", {"on the CPU": 12}, "not audited"),  # the recording ends in the middle of the load
    ],
)
def test_recorded_logs(shared, name, as_gpu, as_cpu):
    path = shared / f"data/logs/{name}-cpu.log"
    assert {finding.kind: finding.line_number for finding in audit_log(path).findings} == as_gpu
    assert audit_log(path, on_cpu=True).status == as_cpu


def test_facts_of_recorded_starts(shared):
    vllm, llama, ollama = (
        read_startup(shared / f"data/logs/{name}-cpu.log") for name in ("vllm", "llamacpp", "ollama")
    )
    assert vllm == LogFacts(
        load_s=0.92, compile_s=2.96, kv_tokens=46_592, engine="vLLM 0.32.0", dtype="bfloat16", quantization="none"
    )
    assert llama == LogFacts(load_s=18.566, compile_s=0.607)
    assert ollama == LogFacts(kv_tokens=2048, engine="Ollama 0.24.0", quantization="Q8_0")


def test_the_slowest_rank_counts_and_no_second_counts_twice():
    assert startup_of(VLLM) == LogFacts(
        download_s=40.5,
        load_s=10,
        compile_s=26,
        kv_tokens=1_234_560,
        engine="vLLM 0.30.1",
        dtype="float16",
        quantization="fp8",
        attention_backend="FLASH_ATTN",
        sampling={"temperature": 0.6, "top_k": 20},
    )
    assert startup_of([*VLLM, "init engine (profile, create kv cache, warmup model) took 30.00 s"]).compile_s == 30
    assert startup_of(SGLANG) == LogFacts(
        load_s=12.5, compile_s=6, kv_tokens=400_000, dtype="bfloat16", quantization="fp8", attention_backend="fa3"
    )


def test_facts_are_of_the_last_start_and_untold_is_none():
    again = ["non-default args: {}", "Loading weights took 3.00 seconds"]
    assert startup_of([*VLLM, *again]) == LogFacts(load_s=3)
    assert startup_of(["hello"]) == LogFacts()


def test_trtllm_tells_its_start_and_the_cache_that_it_kept():
    facts = LogFacts(load_s=49.14, kv_tokens=643_136, engine="TensorRT-LLM 1.2.1", attention_backend="TRTLLM")
    assert startup_of(TRTLLM) == facts
