# Gates, quotas and a checklist.
model: m
workload: {input_tokens: 200, output_tokens: 20}
sla: [ttft p99 <= 500ms]
traffic: {mean_rate: 40/s, growth: 20%/month, horizon: 3 months}
fleet: {survive: 1 replica, window: 5min}
gates: {region: [eu-*], power: 40kW}
readiness: {hourly_rate: 100/h}
candidates:
  passes:
    profile: replica.yaml
    facts: {region: eu-west, quota: 6 devices}
    price: &powered {rent: 2/h, power: {idle: 1kW, busy: 2kW, pue: 1.2, per_kwh: 0.1}}
  over its quota: {profile: replica.yaml, facts: {region: eu-west, quota: 3 devices}, price: *powered}
  elsewhere: {profile: replica.yaml, facts: {region: us-east}, price: *powered}
  unknown: {profile: replica.yaml, price: {rent: 1/h}}
  slow and elsewhere: {profile: slow.yaml, facts: {region: us-east}, price: *powered}
  overflowing: {profile: replica.yaml, overflow: small api, facts: {region: eu-west}, price: *powered}
  small api: {facts: {region: eu-west, quota: 100 requests/min}, price: {per_million: {input: 0.3, output: 1.2}}}
  api: {facts: {region: eu-west, quota: unlimited}, price: {per_million: {input: 0.3, output: 1.2}}}
