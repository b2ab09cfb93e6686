# Built from deploy/Dockerfile. There is no published image.
image:
  repository: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

scheduler:
  # In each `resources`, a request that is not given equals its limit.
  resources:
    limits: {cpu: 1, memory: 2Gi}
  # The size of /tmp, the only place that a pod can write to besides the shared volume.
  scratchSize: 1Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  replicas: 2
  # A worker has a thread for each CPU of its limit, rounded up, and its limit of memory.
  resources:
    limits: {cpu: 2, memory: 4Gi}
  scratchSize: 10Gi
  # The time that a worker has to hand its results to the others when it is stopped.
  retireSeconds: 120
  # By CPU use, in place of `replicas`. The cluster needs a metrics server.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 8
    targetCPUPercent: 60
  nodeSelector: {}
  tolerations: []
  affinity: {}

# One givdist command, run on the cluster.
job:
  # What follows `givdist`, such as [fit, s3://lab/big.zarr, -o, s3://lab/model.zarr]. Empty: no Job.
  args: []
  # Starts after a failure. An eviction does not count.
  retries: 6
  resources:
    limits: {cpu: 1, memory: 2Gi}
  scratchSize: 10Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Dask admits every certificate that the authority has signed, so it must sign for nothing else.
tls:
  enabled: true
  # How long the certificates from the chart or from cert-manager last.
  days: 730
  # A Secret with ca.crt, tls.crt and tls.key, in place of generated certificates.
  existingSecret: ""
  certManager:
    enabled: false
    # name, kind and group. Empty: the chart has cert-manager make an authority for this release.
    issuerRef: {}

# Lists of NetworkPolicy peers. `kubectl port-forward` needs no entry.
networkPolicy:
  enabled: true
  # Other pods that may reach the scheduler and the workers. They still need a certificate.
  clientsFrom: []
  # Pods that may read the dashboard and the scheduler's other HTTP routes, which have no password.
  dashboardFrom: []

s3:
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  existingSecret: ""
  # For object storage other than Amazon's.
  endpoint: ""
  region: ""

serviceAccount:
  # An account to use. Empty: the chart makes one, with these annotations.
  existingName: ""
  annotations: {}

# A ReadWriteMany claim, mounted in the workers and the Job.
sharedVolume:
  existingClaim: ""
  mountPath: /data

# runAsUser, runAsGroup, fsGroup and supplementalGroups, to suit the shared volume.
podSecurityContext: {}

# Further variables for every container, as NAME: "text". Dask reads its settings from DASK_*.
env: {}
