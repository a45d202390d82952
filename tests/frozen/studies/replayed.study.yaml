# A mix with turns, planned with --replay.
model: m
workload:
  mix:
    chat: {input_tokens: 200, output_tokens: 20, shared_prefix: 100, turns: 3, weight: 3}
    batch: {input_tokens: 600, output_tokens: 40, deadline: 5s}
sla: [ttft p99 <= 500ms]
traffic: {mean_rate: 8/s, shape: business-day, horizon: 2 months}
fleet: {survive: 1 replica, window: 5min, failures: {replica: {every: 2d, repair: 10min}}}
candidates:
  fixed: {profile: replica.yaml, price: {rent: 2/h}}
  sticky: {profile: replica.yaml, fleet: {session_affinity: true, scaling: scheduled}, price: {rent: 2/h}}
