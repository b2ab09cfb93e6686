{{- define "givdist.configFiles" -}}
dask.yaml: |
  temporary-directory: /tmp
  givdist:
    # A Job may start before the scheduler does, and workers may wait for new nodes.
    connect-timeout: 5m
    worker-timeout: 15m
  {{- if .Values.tls.enabled }}
  distributed:
    comm:
      require-encryption: true
      tls:
        ca-file: /etc/givdist/tls/ca.crt
        {{- /* A worker that drives a job is a client too. */}}
        {{- range list "scheduler" "worker" "client" }}
        {{ . }}: {cert: /etc/givdist/tls/tls.crt, key: /etc/givdist/tls/tls.key}
        {{- end }}
  {{- end }}
{{ (.Files.Glob "files/*.py").AsConfig }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "givdist.metadata" (list . "config") | nindent 2 }}
data:
  {{- include "givdist.configFiles" . | nindent 2 }}
