# A RayJob every night, on spot GPUs. Needs KubeRay 1.6 with its RayCronJob feature gate on. Replace IMAGE and BUCKET.
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  name: nightly
  namespace: xf2t
spec:
  # 02:00 in India, by an operator whose clock is in UTC.
  schedule: 30 20 * * *
  jobTemplate:
    entrypoint: >-
      python -m xf2t run /opt/xf2t/jobs/nightly.yaml
      model=s3://BUCKET/xf2t/runs/xlalign/model data=s3://BUCKET/xf2t/entities out=s3://BUCKET/xf2t/nightly
    # A retry gets a new cluster, and keeps the shards that are written.
    backoffLimit: 2
    activeDeadlineSeconds: 72000
    shutdownAfterJobFinishes: true
    rayClusterSpec:
      rayVersion: 2.61.0
      # KubeRay makes the token, and keeps it in a Secret.
      authOptions: {mode: token}
      enableInTreeAutoscaling: true
      headGroupSpec:
        serviceType: ClusterIP
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: xf2t
            containers:
              - name: head
                image: IMAGE
                env:
                  # What the autoscaler may start. Keep it in step with the groups.
                  - name: XF2T_NODES
                    value: "[{count: 1, cpus: 6, memory_gb: 24}, {count: 4, cpus: 6, gpus: 1, memory_gb: 24}]"
                securityContext: &unprivileged
                  runAsNonRoot: true
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
                resources:
                  limits: {cpu: "6", memory: 24Gi}
      workerGroupSpecs:
        - groupName: gpu
          replicas: 0
          minReplicas: 0
          maxReplicas: 4
          rayStartParams: {}
          template:
            spec:
              serviceAccountName: xf2t
              nodeSelector: {eks.amazonaws.com/capacityType: SPOT}
              tolerations:
                - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              containers:
                - name: worker
                  image: IMAGE
                  securityContext: *unprivileged
                  resources:
                    limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
