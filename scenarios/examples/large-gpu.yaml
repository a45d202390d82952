# An assumed replica: about an 8B model on a large GPU.
format: 1
step: {base: 6ms, per_prefill_token: 20us, per_decode_sequence: 30us, per_kv_token: 25ns}
ingress: 5ms
max_batch: 256
token_budget: 2048
kv_tokens: 400000
