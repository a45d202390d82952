step: {base: 12ms, per_prefill_token: 50us}
max_batch: 2
