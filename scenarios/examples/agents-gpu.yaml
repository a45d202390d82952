# An assumed replica: about a 30B model on two large GPUs, with a prefix cache in their memory.
format: 1
step: {base: 12ms, per_prefill_token: 40us, per_decode_sequence: 50us, per_kv_token: 12ns}
ingress: 10ms
max_batch: 128
token_budget: 4096
kv_tokens: 800000
prefix_cache: true
