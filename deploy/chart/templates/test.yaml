apiVersion: v1
kind: Pod
metadata:
  {{- include "givdist.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  {{- $args := toYaml (list "python" "/etc/givdist/config/small_fit.py") }}
  {{- include "givdist.pod" (dict "root" . "component" "test" "settings" .Values.job "args" $args) | nindent 2 }}
