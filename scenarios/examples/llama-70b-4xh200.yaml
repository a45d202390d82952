# Llama 70B in FP8 on four H200, with vLLM. `tokenplan fit` made this from 15 published points; we did not run it.
# Source: silicon_sample.csv in github.com/ai-dynamo/aiconfigurator at 095f58a (NVIDIA, Apache-2.0).
# That does not say whether its latencies are means or medians, and gives no P99, so the tails are simulated.
format: 1
step:
  base: 9.29678ms
  per_prefill_token: 48.165us
  per_decode_sequence: 30.3826us
  per_kv_token: 21.1332ns
  per_prompt: 936.477us
  per_attention_pair: 0.0285202ns
ingress: 4.21873ms
token_budget: 8192
fit:
  evidence: imported
  sources:
  - aiconfigurator's silicon_sample.csv
  min_concurrency: 4
  max_concurrency: 64
  mean_input_tokens: 3413.3
  mean_output_tokens: 3413.3
  input_range:
  - 1024.0
  - 8192.0
  output_range:
  - 1024.0
  - 8192.0
  held_out_error:
    ttft_mean: 0.0361
    tpot_mean: 0.0307
  inferred:
  - token_budget
  undetermined:
  - max_batch
  - kv_tokens
  - step_noise
  - per_attention_pair
  - saturating
  - ingress
  sweep: {}
