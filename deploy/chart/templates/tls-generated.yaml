{{- if eq (include "givdist.tlsSource" .) "generated" }}
{{- range $holder, $data := include "givdist.certificates" . | fromJson }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "givdist.metadata" (list $ (printf "%s-tls" $holder)) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
