# A tokenplan study. Every figure here is an example: put in your own, then run `tokenplan check` on it.
format: 1
name: Support chat
model: meta-llama/Llama-3.1-8B-Instruct
currency: USD

workload:
  input_tokens: {median: 1000, p99: 4000}   # or one number
  output_tokens: 250
  # trace: requests.csv                     # or take both lengths from real requests
  # prompts: prompts.jsonl                  # or send your own prompts

sla: [ttft p99 <= 500ms, tpot p99 <= 30ms]  # ttft, tpot, itl or e2e

traffic:
  mean_rate: 40/s           # over the whole month, bursts included
  shape: business-day       # flat, business-day, evening-peak, or a file of rates or requests
  peak_to_mean: 2.5         # the busiest hour
  bursts: {height: 1.5, length: 60s, every: 1h}   # these size the headroom
  # weekend: 40%            # of a weekday's traffic
  # growth: 5%/month        # priced over 12 months

fleet:
  zones: 1
  survive: 1 replica        # nothing, N replicas, N nodes, N zones or 1 region
  # scaling: autoscaled     # fixed, scheduled or autoscaled
  # compare: [fixed, scheduled]
  # cold_start: 4min
  # availability: 99.9%
  # failures: {node: {every: 180d, repair: 4h}}

# scenarios:
#   3x growth: {demand: 3}
#   looser SLA: {sla: [ttft p99 <= 2s]}

# gates: {region: [eu-*], lead_time: 8 weeks, quota: true}   # held against each candidate's facts
# readiness: {hourly_rate: 150/h}                            # adds a checklist for each candidate

search:
  max_concurrency: 512
  time_budget: 30min        # of load, for each candidate
  # tightest: true          # climb to the limit, even where that changes no fleet

candidates:
  my-server:
    url: http://127.0.0.1:8000/v1   # one replica, with no other traffic on it
    # api_key_env: MY_API_KEY       # the key's variable; OPENAI_API_KEY by default
    # limits: {tokens: 5000000}     # for a paid endpoint; also requests and time
    # facts: {region: eu-west-1, lead_time: 2 weeks, quota: 64 devices}
    devices_per_replica: 1
    price:
      rent: 3.20/h per device       # or a range, like 2.8..3.6/h per device
      # includes: [hosting, energy] # lines that the rent covers
      # devices_per_node: 8         # nodes are paid for whole
      # networking: 500/month
      # operations: 90000/y

  # started-here:                   # tokenplan starts it on loopback, and stops it again
  #   launch: {engine: vllm, platform: cuda, max_num_seqs: 256}
  #   price: {rent: 2.40/h}

  # measured-earlier:
  #   results: [runs/last-week]
  #   price: {own: {purchase: 320000, life: 4y}, devices_per_node: 8}
