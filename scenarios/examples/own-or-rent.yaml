# One replica, paid for in three ways. Owned nodes win when they are kept busy, and lose when they stand idle.
# The profile is fitted to published latencies. Every price and forecast here is an example: put in your own.
format: 1
name: Own, rent or pay by the token
model: Llama 70B FP8
currency: USD
workload:
  input_tokens: {median: 1000, p99: 3000}
  output_tokens: 1000
sla: [ttft p99 <= 1s, tpot p99 <= 20ms]
traffic:
  mean_rate: 15..25/s               # a range runs from P10 to P90
  shape: business-day
  peak_to_mean: 2
  bursts: {height: 1.3, length: 60s, every: 1h}
  growth: 0..3%/month
  horizon: 3y
fleet: {survive: 1 replica, cold_start: 5min}
finance: {baseline: api, discount_rate: 8%/y}
scenarios:
  a third of the demand: {demand: 0.33}
candidates:
  owned:
    profile: llama-70b-4xh100.yaml
    devices_per_replica: 4
    price:
      own: {purchase: 220000..260000, life: 5y, resale: 20000, cost_of_capital: 8%/y, lead_time: 3 months}
      devices_per_node: 8
      hosting: 3000/y
      software: 4500/y
      power: {idle: 2kW, busy: 8kW, pue: 1.3, per_kwh: 0.08..0.14}
      networking: 500/month
      operations: 90000/y
      one_off: {facility: {once: 40000, over: 5y}}
      risks:
        port again: {probability: 20%, amount: 60000}
        late delivery:
  rented:
    profile: llama-70b-4xh100.yaml
    devices_per_replica: 4
    fleet: {scaling: scheduled}
    price:
      rent: 2.00..2.60/h per device
      committed: {rent: 1.60/h per device, term: 1y}
      devices_per_node: 8
      includes: [hosting, software, energy]
      networking: 500/month
      operations: 60000/y
      engineering: {once: 20000, over: 3y}
  api:
    price:
      per_million: {input: 0.88, output: 0.88}
      includes: [networking, operations, engineering]
