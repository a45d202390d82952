# Agents that call tools: each turn sends the whole session again, so the prefix cache and the router decide the bill.
# The profiles, prices and traffic here are assumed, and describe no real device: put in your own.
format: 1
name: Agents, by router and cache
model: An assumed 30B model
currency: USD
workload:
  input_tokens: {median: 7500, p99: 14000}     # a shared prefix, and what each turn adds
  output_tokens: {median: 150, p99: 800}
  shared_prefix: {tokens: 6000, groups: 20}    # the instructions and tools of 20 agents
  turns: {median: 10, p99: 30, max: 40}
  think_time: {median: 10s, p99: 90s}          # tools run, or a person reads
sla: [ttft p99 <= 3s, tpot p99 <= 60ms]
traffic: {mean_rate: 5/s, shape: business-day, peak_to_mean: 2}
fleet: {routing: cache-aware, survive: 1 replica, window: 20min}
candidates:
  gpu-cache:
    profile: agents-gpu.yaml
    devices_per_replica: 2
    price: {rent: 2.50/h per device}
  host-offload:                                # the same replica, with a second tier of cache in host memory
    profile: agents-offload.yaml
    devices_per_replica: 2
    price: {rent: 2.75/h per device}
