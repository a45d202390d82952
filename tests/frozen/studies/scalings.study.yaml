# Every way of scaling, with failures, scenarios and fleets that cannot be had.
model: m
workload: {input_tokens: {median: 200, p99: 600}, output_tokens: 20}
sla: [ttft p99 <= 600ms, itl p99 <= 150ms]
traffic: {mean_rate: 25/s, shape: evening-peak, bursts: {height: 1.4, length: 30s, every: 1h}, horizon: 3 months}
fleet: {zones: 2, survive: 1 zone, window: 5min}
finance: {baseline_cost: 20000/month}
scenarios:
  half: {demand: 0.5, fleet: {survive: 1 node, scaling: fixed}}
candidates:
  fixed:
    profile: fitted.yaml
    engine: vLLM 0.32
    fleet:
      compare: [scheduled]
      availability: 99.9%
      maintenance: {nodes: 1, length: 1h, every: 7d}
      failures: {node: {every: 30d, repair: 4h}, incidents: [{lose: 2 replicas, repair: 5min}]}
    price: {rent: 2/h}
  scheduled: {profile: replica.yaml, fleet: {scaling: scheduled}, price: {rent: 2/h, billing_increment: 1h}}
  autoscaled:
    profile: replica.yaml
    fleet: {scaling: autoscaled, cold_start: 1min, autoscaler: {warm_standbys: 1}, failures: {replica: {every: 10d, repair: 10min}}}
    price: {rent: 2/h}
  bounded: {profile: replica.yaml, fleet: {scaling: autoscaled, autoscaler: {max: 1, target_rate: 20/s}}, price: {rent: 2/h}}
  capped:
    profile: replica.yaml
    fleet: {power_cap: 2kW}
    price: {rent: 1/h, power: {idle: 1kW, busy: 2kW, pue: 1.2, per_kwh: 0.1}}
  slow: {profile: slow.yaml, price: {rent: 1/h}}
