{{/* These take the root context, except where they say otherwise. */}}

{{- define "givdist.releaseLabels" -}}
app.kubernetes.io/name: givdist
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "givdist.selector" -}}
{{ include "givdist.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes (list $ suffix). A suffix of up to 9 characters suits the longest release name. */}}
{{- define "givdist.name" -}}
{{ printf "%s-%s" (first .).Release.Name (last .) | quote }}
{{- end }}

{{/* Takes (list $ suffix). */}}
{{- define "givdist.metadata" -}}
{{- $ := first . -}}
name: {{ include "givdist.name" . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "givdist.releaseLabels" $ | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "givdist.protocol" -}}
{{ ternary "tls" "tcp" .Values.tls.enabled }}
{{- end }}

{{- define "givdist.schedulerAddress" -}}
{{ include "givdist.protocol" . }}://{{ .Release.Name }}-scheduler:8786
{{- end }}

{{/* Takes a user's argument or variable. Kubernetes would expand $(NAME) in it, and drop one $ of $$. */}}
{{- define "givdist.literal" -}}
{{ ternary . (toJson .) (kindIs "string" .) | replace "$" "$$" | toJson }}
{{- end }}
