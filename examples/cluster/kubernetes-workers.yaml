# Workers for Kubernetes; this has not been run on a real cluster. Build one image with clang and the
# worker's packages. Run `dask scheduler --protocol tls` from it behind a ClusterIP service named
# `scheduler`, put the certificates and tls.yaml in the secret `dask-tls`, and run compiler-opt as a
# job in the same namespace.
apiVersion: apps/v1
kind: Deployment
metadata: {name: compile-workers}
spec:
  replicas: 16
  selector: {matchLabels: {app: compile-worker}}
  template:
    metadata: {labels: {app: compile-worker}}
    spec:
      containers:
        - name: worker
          image: YOUR_IMAGE
          command: [dask, worker, "tls://scheduler:8786", --protocol=tls, --nthreads=32, --no-dashboard]
          resources: {requests: {cpu: 32, memory: 32Gi}}
          volumeMounts: [{name: tls, mountPath: /etc/dask, readOnly: true}]
      volumes: [{name: tls, secret: {secretName: dask-tls}}]
