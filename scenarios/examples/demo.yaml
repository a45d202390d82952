# The demo's study. Its SLA, traffic and time budget were set from this machine's speed.
format: 1
name: Demo on this CPU
model: HuggingFaceTB/SmolLM2-135M-Instruct
currency: USD
workload: {input_tokens: 20, output_tokens: 8}
sla: [$sla]
traffic:
  mean_rate: $mean_rate
  shape: business-day
  peak_to_mean: 2
  bursts: {height: 1.5, length: 60s, every: 1h}
fleet: {survive: 1 replica}
search: {max_concurrency: 8, time_budget: $time_budget, request_timeout: 60s, arrival_rate: false}
candidates:   # the price is made up, and the same for both
  f16-four-slots:
    launch: {engine: ollama, max_num_seqs: 4, max_model_len: 256}
    price: {rent: 0.10/h}
  q8-one-slot:
    launch: {engine: ollama, max_num_seqs: 1, max_model_len: 256, quantization: q8_0}
    price: {rent: 0.10/h}
