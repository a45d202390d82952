# A search with four remote workers. Supply an image with tokenplan installed, and a Secret "llm" with a "key".
# The result is the master's log: kubectl logs job/tokenplan-master
apiVersion: v1
kind: Service
metadata: {name: tokenplan-master}
spec:
  selector: {tokenplan: master}
  ports: [{port: 5557}]
---
# Locust's channel has no login, so only the workers may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: tokenplan-master}
spec:
  podSelector: {matchLabels: {tokenplan: master}}
  ingress:
    - from: [{podSelector: {matchLabels: {tokenplan: worker}}}]
      ports: [{port: 5557}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: tokenplan-master}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {tokenplan: master}}
    spec:
      restartPolicy: Never
      containers:
        - name: master
          image: your-image-with-tokenplan
          command: [tokenplan, search, --json, --url, "http://vllm:8000/v1", --sla, "ttft p99 <= 500ms"]
          args: [--max-concurrency, "4096", --remote-workers, "4", --listen, "0.0.0.0:5557"]
          env: [{name: OPENAI_API_KEY, valueFrom: {secretKeyRef: {name: llm, key: key}}}]
          resources: {requests: {cpu: "1", memory: 512Mi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: tokenplan-workers}
spec:
  parallelism: 4
  completions: 4
  backoffLimit: 0
  template:
    metadata: {labels: {tokenplan: worker}}
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: your-image-with-tokenplan
          command: [tokenplan, worker, --master, "tokenplan-master:5557"]
          env: [{name: OPENAI_API_KEY, valueFrom: {secretKeyRef: {name: llm, key: key}}}]
          # No CPU limit: throttling would stall the worker, and invalidate its stages.
          resources: {requests: {cpu: "1", memory: 512Mi}}
