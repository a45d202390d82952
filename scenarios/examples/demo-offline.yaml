# Two emulated replicas. Their profiles and prices are made up, and describe no real device.
format: 1
name: Offline demo
model: emulated-8b
currency: USD
workload:
  input_tokens: {median: 120, p99: 500}
  output_tokens: {median: 8, p99: 16, max: 16}
sla: [ttft p99 <= 250ms, e2e p99 <= 350ms]
traffic:
  mean_rate: 400/s
  shape: business-day
  peak_to_mean: 2.5
  bursts: {height: 1.5, length: 60s, every: 1h}
fleet: {survive: 2 replicas, window: 10min}
search: {max_concurrency: 128, time_budget: 60s}
candidates:
  large-gpu:
    launch: {engine: emulator, profile: large-gpu.yaml}
    price: {rent: 3.20/h per device, devices_per_node: 4, operations: 30000/y}
  small-gpu:
    launch: {engine: emulator, profile: small-gpu.yaml}
    price: {rent: 1.20/h per device, devices_per_node: 4, operations: 30000/y}
