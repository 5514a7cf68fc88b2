# One training run, on a cluster that lives as long as it does. Replace IMAGE and BUCKET.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: train
  namespace: xf2t
spec:
  entrypoint: >-
    python -m xf2t run /opt/xf2t/jobs/xlalign.yaml
    data=s3://BUCKET/xf2t/xalign splits=s3://BUCKET/xf2t/xlalign out=s3://BUCKET/xf2t/runs/xlalign
  # A retry gets a new cluster, and goes on from the run folder.
  backoffLimit: 2
  activeDeadlineSeconds: 43200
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
                  value: "[{count: 1, cpus: 6, memory_gb: 24}, {count: 2, cpus: 6, gpus: 1, memory_gb: 24}]"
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
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: xf2t
            nodeSelector: {eks.amazonaws.com/capacityType: ON_DEMAND}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: IMAGE
                securityContext: *unprivileged
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
