{{- define "givdist.workerArgs" }}
- dask
- worker
- {{ include "givdist.schedulerAddress" . | quote }}
- --name=$(POD_NAME)
- --host=$(POD_IP)
- --worker-port=8788
- --nthreads=$(CPU_LIMIT)
- --memory-limit=$(MEMORY_LIMIT)
- --no-nanny
- --no-dashboard
- --dashboard-address=127.0.0.1:8789
- --preload=/etc/givdist/config/retire.py
{{- end -}}
{{- $worker := .Values.worker -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "givdist.metadata" (list . "worker") | nindent 2 }}
spec:
  {{- if not $worker.autoscaling.enabled }}
  replicas: {{ int $worker.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "givdist.selector" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "givdist.selector" (list . "worker") | nindent 8 }}
      annotations:
        {{- include "givdist.restartOnChange" . | nindent 8 }}
        cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
    spec:
      terminationGracePeriodSeconds: {{ int $worker.retireSeconds }}
      {{- $args := include "givdist.workerArgs" . }}
      {{- include "givdist.pod" (dict "root" . "component" "worker" "settings" $worker "args" $args "httpPort" 8789) | nindent 6 }}
