apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  replicas: 8
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: main
          image: serve
          resources:
            limits:
              cpu: 2
              memory: 8Gi
              nvidia.com/gpu: 1
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: main
          image: train
          resources:
            limits:
              nvidia.com/gpu: 16
