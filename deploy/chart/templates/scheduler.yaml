{{- define "givdist.schedulerArgs" }}
- dask
- scheduler
- --protocol={{ include "givdist.protocol" . }}
- --host=0.0.0.0
- --port=8786
{{- /* On loopback, the HTTP routes stay closed even where no NetworkPolicy is enforced. */}}
- --dashboard-address={{ empty .Values.networkPolicy.dashboardFrom | ternary "127.0.0.1" "0.0.0.0" }}:8787
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "givdist.metadata" (list . "scheduler") | nindent 2 }}
spec:
  replicas: 1
  # Two schedulers at once would split the workers between them.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "givdist.selector" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "givdist.selector" (list . "scheduler") | nindent 8 }}
      annotations:
        {{- include "givdist.restartOnChange" . | nindent 8 }}
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      {{- $args := include "givdist.schedulerArgs" . }}
      {{- include "givdist.pod" (dict "root" . "component" "scheduler" "settings" .Values.scheduler "args" $args "httpPort" 8787) | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "givdist.metadata" (list . "scheduler") | nindent 2 }}
spec:
  type: ClusterIP
  selector:
    {{- include "givdist.selector" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: dask, port: 8786}
    - {name: dashboard, port: 8787}
