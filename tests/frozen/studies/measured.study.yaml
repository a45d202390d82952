# Servers that were measured with the user's own prompts. The stages are in run/.
model: mock
workload: {prompts: prompts.jsonl, output_tokens: 4}
sla: [ttft p50 <= 45ms]
traffic: {mean_rate: 30/s, bursts: {height: 2, length: 20s, every: 5min}, horizon: 2 months}
fleet: {survive: 1 replica, window: 2min}
search: {max_concurrency: 4, time_budget: 20s, prefill_decode: false}
parity: {max_tokens: 3}
readiness: {}
scenarios:
  tighter: {sla: [ttft p50 <= 30ms, e2e p90 <= 1s]}
candidates:
  server: {url: "http://127.0.0.1:18731/v1", overflow: hosted, price: {rent: 2/h}}
  pair: {url: ["http://127.0.0.1:18731/v1", "http://127.0.0.1:18732/v1"], price: {rent: 2/h}}
  launched:
    launch: {engine: emulator, profile: quick.yaml}
    replicas_under_test: [1, 2]
    price: {rent: 1/h, power: {idle: 1kW, pue: 1.2, per_kwh: 0.1}}
  hosted: {url: "http://127.0.0.1:18732/v1", price: {per_million: {input: 0.3, output: 1.2}}}
