# Other tools' results, and a server that was never measured.
model: m
workload: {input_tokens: 200, output_tokens: 20}
sla: [ttft p99 <= 500ms]
traffic: {mean_rate: 40/s, bursts: {height: 2, length: 20s, every: 5min}, horizon: 2 months}
fleet: {survive: 1 replica, window: 5min}
candidates:
  table: {results: points.csv, price: {rent: 2/h}}
  sweep: {results: sweep, devices_per_replica: 2, price: {rent: 1/h per device}}
  unmeasured: {url: "http://127.0.0.1:9/v1", price: {rent: 1/h}}
