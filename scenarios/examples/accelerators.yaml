# Three real accelerators, from published figures. Each profile says what it was fitted to, and how well.
# The rents are from InferenceX's survey of July 2026. The traffic, the SLA and the cost of operations are made up.
format: 1
name: A 70B model on H100, H200 or B200
model: Llama 70B FP8
currency: USD
workload:
  input_tokens: {median: 1000, p99: 3000}
  output_tokens: 1000
sla: [ttft p99 <= 1s, tpot p99 <= 20ms]
traffic:
  mean_rate: 8..12/s
  shape: business-day
  peak_to_mean: 2
  bursts: {height: 1.5, length: 60s, every: 1h}
fleet: {survive: 1 node}
scenarios:
  3x growth: {demand: 3}
  faster tokens: {sla: [ttft p99 <= 1s, tpot p99 <= 13ms]}
candidates:
  h100:
    profile: llama-70b-4xh100.yaml
    devices_per_replica: 4
    price: &rented
      rent: 2.00/h per device
      devices_per_node: 8
      includes: [hosting, energy]
      operations: 60000..120000/y
      as_of: 2026-07-01
      source: InferenceX survey of July 2026
  h200:
    profile: llama-70b-4xh200.yaml
    devices_per_replica: 4
    price: {<<: *rented, rent: 2.90/h per device}
  b200:
    profile: llama-70b-4xb200.yaml
    devices_per_replica: 4
    price: {<<: *rented, rent: 3.70/h per device}
