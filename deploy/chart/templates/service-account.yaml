{{- with .Values.serviceAccount }}
{{- if not .existingName }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "givdist.metadata" (list $ "givdist") | nindent 2 }}
  annotations: {{ toJson .annotations }}
automountServiceAccountToken: false
{{- else if .annotations }}
{{- fail "serviceAccount.annotations are for the chart's own account. Annotate the existing one yourself." }}
{{- end }}
{{- end }}
