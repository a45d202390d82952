# An assumed replica: about an 8B model on a smaller GPU.
format: 1
step: {base: 10ms, per_prefill_token: 40us, per_decode_sequence: 50us, per_kv_token: 45ns}
ingress: 5ms
max_batch: 128
token_budget: 2048
kv_tokens: 160000
