"""The logs of LLM engines. A comment names the source of the phrases below it."""

from tokenplan.servers.audit.signs import RequiredLine, Runtime, Sign, fewer_than_all

VLLM_START = r"Initializing an? (?:V\d )?LLM engine \(v"
SGLANG_START = r"server_args=(?:ServerArgs\(|\{)"
SERVING = r"Starting vLLM (?:API )?server|The server is fired up and ready to roll"
TRTLLM_START = r"TensorRT[ -]LLM version: "
STARTS = (r"non-default args:", VLLM_START, SGLANG_START)
OFFLOADED = r"offloaded (?P<some>\d{1,9})/(?P<all>\d{1,9}) layers to GPU"
OLLAMA_LOADED = r"llama runner started in (\d{1,9}(?:\.\d+)?) seconds"

_NO_START = "it lacks the start-up part; give the log from its first line, at level INFO"
_NOT_SERVING = "it ends before the server was serving"
_EAGER = "The model runs in eager mode, without captured graphs or compilation, which slows each step."
_ALL_ON_CPU = "The engine uses no accelerator, and runs on the CPU."
_WEIGHTS_ON_HOST = "Part of the weights is kept in host memory, which slows each step."
_SLOW_QUANTIZED = "Quantized layers fell back to a slower kernel."
_COMPILING = "Kernels were compiled after the server began to serve, which stalls the requests in flight."
_NO_FLASH = "Flash attention is not supported here, and was turned off."


def _eager(*patterns: str) -> list[Sign]:
    return [Sign("eager mode", pattern, _EAGER) for pattern in patterns]


def _on_cpu(sentence: str, *patterns: str) -> list[Sign]:
    return [Sign("on the CPU", pattern, sentence, fine_on_cpu=True) for pattern in patterns]


def _compiling(*patterns: str, after: str | None = SERVING) -> list[Sign]:
    return [Sign("compiling under load", pattern, _COMPILING, after=after) for pattern in patterns]


# SGLang took its quantization, MoE and all-reduce code from vLLM, with the same phrases.
_VLLM_SIGNS = (
    # vLLM 0.32: config/vllm.py, config/model.py, config/compilation.py, v1/worker/ and platforms/xpu.py.
    *_eager(
        r"Enforce eager set",
        r"enforce_eager'?[=:] ?True",
        r"Cudagraph is disabled under eager mode",
        r"fallback to eager mode",
        r"cudagraph_mode(?:=| (?:\S{1,40} )?to )NONE",
        r"Skipping (?:encoder and decoder )?CUDA graph capture",
        r"disabling cudagraph_mode",
        r"Disabling CUDA Graphs since",
    ),
    Sign(
        "eager mode",
        r"Overriding cudagraph_mode (?:from \S{1,40} )?to PIECEWISE",
        "Only piecewise graphs are captured, so attention runs in eager mode.",
    ),
    # platforms/cuda.py and v1/attention/ops/chunked_prefill_paged_decode.py. XFormers: logs of vLLM 0.6 to 0.8.
    Sign(
        "slow attention",
        r"Using (?:AttentionBackendEnum\.)?(?P<name>FLEX_ATTENTION|XFormers) (?:attention )?backend(?! for)",
        "Attention runs on {name}, a fallback for when the fast kernels do not apply.",
    ),
    Sign("slow attention", r"Cannot use FlashAttention-2 backend for", _NO_FLASH),
    Sign(
        "slow attention",
        r"Using (?P<name>\w{1,40}) instead, which may result in reduced performance",
        "The block size ruled out a faster attention kernel, so {name} is used.",
    ),
    Sign(
        "slow attention",
        r"Cannot use ROCm custom paged attention kernel",
        "ROCm's own attention kernel does not apply, so Triton's is used.",
    ),
    # model_executor/layers/quantization/, layers/fused_moe/ and kernels/linear/.
    Sign(
        "slow quantization",
        r"does not (?:have native support for|support native) (?P<type>(?:MX)?FP\d)",
        "The device cannot compute in {type}, so the weights are widened for each step.",
    ),
    Sign("slow quantization", r"Falling back to (?:unoptimized AWQ|Moe WNA16) kernels", _SLOW_QUANTIZED),
    Sign("slow quantization", r"falling back to (?:the slow and unoptimized )?emulation", _SLOW_QUANTIZED),
    Sign(
        "slow quantization",
        r"Using (?:\w{1,40}EmulationTritonExperts|Emulation\w{1,20}Kernel|emulation mode)",
        _SLOW_QUANTIZED,
    ),
    Sign(
        "slow kernel",
        r"Performance might be sub-optimal!",
        "A kernel has no settings tuned for this device and model, and runs on defaults.",
    ),
    # model_loader/utils.py, topk_topp_sampler.py and custom_all_reduce.py.
    Sign(
        "slow kernel",
        r"implementation, falling back to Transformers",
        "The engine has no code of its own for this model, and runs that of Transformers.",
    ),
    Sign(
        "slow kernel",
        r"FlashInfer top-p/top-k sampling unavailable",
        "The fast kernel for top-p and top-k sampling is unavailable.",
        fine_on_cpu=True,
    ),
    Sign(
        "slow kernel",
        r"Custom allreduce is disabled",
        "The fast all-reduce between devices is unavailable.",
        fine_on_cpu=True,
    ),
    # model_executor/offloader/, and the flag as either engine prints it. "Offloader set to" alone is no offload.
    *_on_cpu(
        _WEIGHTS_ON_HOST,
        r"Total CPU offloaded parameters: [0.]*[1-9]",
        r"\[PrefetchOffloader\] Initialized [1-9]",
        r"cpu_offload_gb'?[=:] ?[0.]*[1-9]",
    ),
    # A recorded log. Not device_config=cpu, which plugins for other devices may set.
    *_on_cpu(_ALL_ON_CPU, r"cpu_model_runner\.py:\d+\] Starting to load", r"Automatically detected platform cpu"),
    # utils/jit_monitor.py, which reports only after the warm-up; then compilation/ and v1/worker/.
    *_compiling(r"during inference: .{0,2000}latency spike", after=None),
    *_compiling(r"torch\.compile (?:took|takes) ", r"Dynamo bytecode transform time", r"Graph capturing finished in"),
    # TPU, tpu-inference 0.32: runner/compilation_manager.py, layers/ and kernels/.
    *_compiling(r"Compilation of .{1,200} finished in [\d.]+ \[secs\]"),
    Sign("slow quantization", r"is not implemented - falling back to UnquantizedLinearMethod", _SLOW_QUANTIZED),
    Sign(
        "slow attention",
        r"No tuned block sizes found for flash attention",
        "The attention kernel has no block sizes tuned for this model, and runs on defaults.",
    ),
    # Gaudi: hpu_model_runner.py.
    *_compiling(r"was not warmed-up!", after=None),
    # Neuron: the compiler's wrapper, in public logs.
    *_compiling(r"Call compiler with cmd: neuronx-cc", r"Compiler status PASS"),
)

# SGLang 1.0, srt/: arg_groups/, utils/offloader.py, triton_load_watch.py and deep_gemm_wrapper/compile_utils.py.
_SGLANG_SIGNS = (
    *_eager(
        r"(?:Cuda|CUDA|cuda) graph is disabled",
        r"disable_(?:decode_)?cuda_graph'?[=:] ?True",
        r"cuda_graph_backend_decode'?[=:] ?'disabled'",
        r"'decode': \{'backend': 'disabled'",  # within cuda_graph_config, whichever flag or rule set it
        r"debug_cuda_graph'?[=:] ?True",
    ),
    # Not the engine's own "Disabling prefill CUDA graph", which is the default for many models.
    Sign(
        "eager mode",
        r"disable_prefill_cuda_graph'?[=:] ?True|cuda_graph_backend_prefill'?[=:] ?'disabled'",
        "Graphs for prompts were turned off, so prompts run in eager mode.",
    ),
    Sign(
        "slow attention",
        r"(?:fallback to |Use |attention_backend'?[=:] ?')torch_native",
        "Attention runs on PyTorch's own kernel, a fallback for when the fast ones do not apply.",
    ),
    Sign(
        "slow attention",
        r"attention_backend'?[=:] ?'(?P<name>flex_attention)'",
        "Attention runs on {name}, a fallback for when the fast kernels do not apply.",
    ),
    *_on_cpu(_WEIGHTS_ON_HOST, r"\[offloader\] offload module_index"),
    *_on_cpu(_ALL_ON_CPU, r"CPU device enabled, using torch native", r"server_args=.{0,60000}?[ ']device'?[=:] ?'cpu'"),
    *_compiling(r"to compile after serving started", after=None),
    *_compiling(r"Entering DeepGEMM JIT Pre-Compile session", r"Try DeepGEMM JIT Compiling"),
)

# TensorRT-LLM: the settings that _torch/pyexecutor/py_executor_creator.py logs. Its prefill is eager by default.
_TRTLLM_SETTINGS = r" attn_backend='\w"
_TRTLLM_SIGNS = (
    *_eager(r" cuda_graph_config=None .{0,20000}?attn_backend='"),
    Sign(
        "slow attention",
        r" attn_backend='VANILLA'",
        "Attention runs on PyTorch's own kernel, a fallback for when the fast ones do not apply.",
    ),
    Sign("slow kernel", r" enable_autotuner=False", "The autotuner is off, so kernels run on their default settings."),
)

# llama.cpp: llama-model.cpp, llama-kv-cache.cpp, llama-context.cpp and common/. A "CPU_Mapped model buffer" is
# healthy: the input embeddings always stay in host memory.
_LLAMA_SIGNS = (
    Sign("on the CPU", OFFLOADED, "Only {some} of {all} layers are on the GPU.", fewer_than_all, fine_on_cpu=True),
    *_on_cpu(_ALL_ON_CPU, r"no usable GPU found, --", r"MiB of host memory vs\. \d+ MiB of total host memory"),
    *_on_cpu(_WEIGHTS_ON_HOST, r"buffer type overridden to (?:CPU|\w{1,20}_Host)"),
    *_on_cpu(
        "KV cache is kept in host memory, so its attention runs on the CPU.", r"CPU KV buffer size = +[0.,]*[1-9]"
    ),
    Sign("slow attention", r"Flash Attention was auto, set to disabled", _NO_FLASH),
)

# Ollama: a recorded log of 0.24, and llm/server.go. Its "model weights" on the CPU are healthy, as above.
_OLLAMA_SIGNS = (
    *_on_cpu(_ALL_ON_CPU, r'msg="inference compute" id=\S+ library=cpu'),
    Sign("slow attention", r"flash attention enabled but not supported by", _NO_FLASH),
)

_NO_LAYERS = 'it does not say where the layers are ("offloaded N/N layers to GPU")'
ENGINES = (
    Runtime(
        "vLLM",
        (VLLM_START, r"Starting vLLM ", r"Avg prompt throughput: ", r"\((?:APIServer|EngineCore)\w* pid="),
        (
            RequiredLine(VLLM_START, _NO_START),
            RequiredLine(SERVING, _NOT_SERVING),
            RequiredLine(
                r"Precompile all the subgraphs",
                "the TPU's graphs were not compiled ahead, and it does not log those compiled under load",
                only_with=r"\[tpu_runner\.py:",
            ),
        ),
        _VLLM_SIGNS,
    ),
    Runtime(
        "SGLang",
        (SGLANG_START, r"The server is fired up", r"Load weight begin\.", r"#running-req: "),
        (RequiredLine(SGLANG_START, _NO_START), RequiredLine(SERVING, _NOT_SERVING)),
        _SGLANG_SIGNS,
    ),
    Runtime(
        "TensorRT-LLM",
        (TRTLLM_START, r"\[TRT-LLM\] "),
        (
            RequiredLine(_TRTLLM_SETTINGS, 'it lacks the engine\'s settings ("LLM Args:"); give the log at level INFO'),
            RequiredLine(r"Application startup complete", _NOT_SERVING),
        ),
        _TRTLLM_SIGNS,
    ),
    Runtime(
        "Ollama",
        (r"level=[A-Z]+ source=(?:routes|sched|server|runner|ggml|types)\.go:\d+ msg=",),
        (
            RequiredLine(
                r'msg="starting (?:runner|llama)',
                "it does not show a model's load; give the log from before the first request",
            ),
            RequiredLine(OLLAMA_LOADED, "it ends before a model had loaded"),
            RequiredLine(OFFLOADED, _NO_LAYERS, moot_on_cpu=True),
        ),
        _OLLAMA_SIGNS,
        embeds=("llama.cpp",),
    ),
    Runtime(
        "llama.cpp",
        (r"llama_model_loader: ", r"load_tensors: ", r"srv +(?:load_model|update_slots): ", r"slot +launch_slot_: "),
        (
            RequiredLine(r"llama_model_loader: loaded meta data|load_model: loading model", _NO_START),
            RequiredLine(r"server is listening on|: model loaded", _NOT_SERVING),
            RequiredLine(OFFLOADED, f"{_NO_LAYERS}; start the server with a higher -lv", moot_on_cpu=True),
        ),
        _LLAMA_SIGNS,
    ),
)
