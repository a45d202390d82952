# Every kind of price, on one profile.
model: m
currency: USD
workload: {input_tokens: {median: 200, p99: 600}, output_tokens: 20, shared_prefix: 100}
sla: [ttft p99 <= 500ms]
traffic: {mean_rate: 40..60/s, shape: business-day, growth: 2%/month, horizon: 15 months}
fleet: {survive: 1 replica, window: 5min}
finance: {baseline: rented, discount_rate: 8%/y, exchange_rates: {EUR: 1.05..1.15}}
candidates:
  rented: {profile: replica.yaml, price: {rent: 2..3/h, billing_increment: 1h, minimum: 100/month, regional_premium: 10%}}
  committed:
    profile: replica.yaml
    price: {rent: 2.5/h, committed: {rent: 1.5/h, term: 1y, upfront: 50%}, exit: 2000}
  committed only: {profile: replica.yaml, price: {committed: {rent: 1.7/h, term: 6 months}, currency: EUR}}
  spot: {profile: replica.yaml, price: {rent: 2.5/h, spot: {rent: 1/h, share: 50%, interrupted_every: 2d}}}
  managed: {profile: replica.yaml, price: {managed: 3/h, egress: {per_gb: 0.05, bytes_per_token: 100}}}
  owned:
    profile: replica.yaml
    price:
      own: {purchase: 50000..70000, life: 1y, resale: 5000, cost_of_capital: 8%/y, spare_parts: 3%, lead_time: 2 months}
      devices_per_node: 4
      hosting: 3000/y
      software: 1000/y
      storage: {size: 500GB, per_gb: 0.1/month}
      power: {idle: 1kW, busy: 3kW, pue: 1.3, per_kwh: 0.1}
      networking: 100/month
      operations: 12000/y
      engineering: {once: 6000, over: 1y}
      risks: {port again: {probability: 20%, amount: 6000}, late delivery: }
  overflowing: {profile: replica.yaml, overflow: api, price: {rent: 2.4/h}}
  api: {price: {per_million: {input: 0.3, cached: 0.1, output: 1.2}, operations: 100/month}}
