# One sweep on Kubernetes, with KubeRay 1.6 or later: kubectl apply -f kuberay.yaml
# The image is built from seqml's docker/Dockerfile. The claim `lab` holds the sweep file, the data and the store.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: seqml
spec:
  # The head has no GPU, and at first no worker exists, so resources.gpus must be stated.
  entrypoint: seqml sweep /lab/mine.yaml resources.gpus=1 --data /lab/data --out /lab/runs --address auto --wait-for-nodes
  backoffLimit: 2  # after a failure, such as a lost head, a new cluster goes on from the store
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # the image's
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          securityContext:
            fsGroup: 10001  # lets the image's user write to the volume
            fsGroupChangePolicy: OnRootMismatch
          containers:
            - name: head
              image: &image registry.example.com/seqml:latest
              resources:
                limits: {cpu: 2, memory: 16Gi}  # the object store gets 30%, and must hold the decoded data sets
              volumeMounts:
                - {name: lab, mountPath: /lab}
          volumes:
            - {name: lab, persistentVolumeClaim: {claimName: lab}}
    workerGroupSpecs:
      - groupName: trials
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env:
                  - {name: RAY_worker_niceness, value: "0"}
                  - {name: GRPC_DNS_RESOLVER, value: native}
                resources:
                  limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
