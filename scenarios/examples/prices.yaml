# For `tokenplan init --price` only. They were read from second-hand copies, not from live price pages.
aws-h100: {rent: 55.04/h per node, devices_per_node: 8, includes: [hosting, energy], as_of: 2026-10-24, source: AWS p5.48xlarge on demand}
aws-h200: {rent: 63.296/h per node, devices_per_node: 8, includes: [hosting, energy], as_of: 2026-10-24, source: AWS p5en.48xlarge on demand}
aws-b200: {rent: 113.93/h per node, devices_per_node: 8, includes: [hosting, energy], as_of: 2026-10-24, source: AWS p6-b200.48xlarge on demand}
azure-mi300x: {rent: 6.00/h per device, devices_per_node: 8, includes: [hosting, energy], as_of: 2026-05-18, source: Azure and Oracle on demand}
google-tpu-v6e: {rent: 2.70/h per chip, includes: [hosting, energy], as_of: 2026-08-01, source: Google Cloud on demand}
market-h100: {rent: 2.00/h per device, includes: [hosting, energy], as_of: 2026-07-01, source: InferenceX survey of July 2026}
market-h200: {rent: 2.90/h per device, includes: [hosting, energy], as_of: 2026-07-01, source: InferenceX survey of July 2026}
market-b200: {rent: 3.70/h per device, includes: [hosting, energy], as_of: 2026-07-01, source: InferenceX survey of July 2026}
market-mi300x: {rent: 1.30/h per device, includes: [hosting, energy], as_of: 2026-07-01, source: InferenceX survey of July 2026}
market-mi355x: {rent: 2.90/h per device, includes: [hosting, energy], as_of: 2026-07-01, source: InferenceX survey of July 2026}
