{{- define "givdist.jobArgs" }}
- givdist
{{- range .Values.job.args }}
- {{ include "givdist.literal" . }}
{{- end }}
{{- end -}}

{{- define "givdist.jobSpec" -}}
backoffLimit: {{ int .Values.job.retries }}
# Two pods at once would write the same checkpoint.
podReplacementPolicy: Failed
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
template:
  metadata:
    labels:
      {{- include "givdist.selector" (list . "job") | nindent 6 }}
  spec:
    restartPolicy: Never
    # A checkpoint survives a kill at any moment, so there is nothing to wait for.
    terminationGracePeriodSeconds: 1
    {{- $args := include "givdist.jobArgs" . }}
    {{- include "givdist.pod" (dict "root" . "component" "job" "settings" .Values.job "args" $args) | nindent 4 }}
{{- end -}}

{{- if .Values.job.args }}
{{- $spec := include "givdist.jobSpec" . }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be changed, so a changed one has another name and replaces it. */}}
  {{- include "givdist.metadata" (list . (sha256sum $spec | trunc 5 | printf "job-%s")) | nindent 2 }}
spec:
  {{- $spec | nindent 2 }}
{{- end }}
