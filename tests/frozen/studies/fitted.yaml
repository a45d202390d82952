step: {base: 20ms, per_prefill_token: 100us, per_decode_sequence: 200us}
max_batch: 24
fit:
  evidence: measured
  model: another model
  engine: vLLM 0.31
  max_concurrency: 20
  mean_input_tokens: 500
  mean_output_tokens: 20
  held_out_error: {ttft_p50: 0.1, tpot_p50: 0.06}
  tail_gap: {ttft_p99: 100ms}
