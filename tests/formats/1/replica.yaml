format: 1
step: {base: 12ms, per_prefill_token: 50us, per_decode_sequence: 30us, per_kv_token: 25ns}
ingress: 5ms
max_batch: 2
token_budget: 2048
kv_tokens: 400000
