{{/* Where the certificates come from: none, existing, cert-manager or generated. */}}
{{- define "givdist.tlsSource" -}}
{{- with .Values.tls -}}
{{- if and .existingSecret .certManager.enabled -}}
{{- fail "Set only one of tls.existingSecret and tls.certManager.enabled." -}}
{{- else if and (not .enabled) (or .existingSecret .certManager.enabled) -}}
{{- fail "tls.existingSecret and tls.certManager.enabled need tls.enabled." -}}
{{- else if and .certManager.issuerRef (not .certManager.enabled) -}}
{{- fail "tls.certManager.issuerRef needs tls.certManager.enabled." -}}
{{- else if not .enabled -}} none
{{- else if .existingSecret -}} existing
{{- else if .certManager.enabled -}} cert-manager
{{- else -}} generated
{{- end -}}
{{- end -}}
{{- end }}

{{/*
Takes (list $ holder), where the holder is "cluster" or "client". The Secrets of cert-manager have
their own names, so that it and Helm never claim the same one when the source changes.
*/}}
{{- define "givdist.tlsSecret" -}}
{{- $tls := (first .).Values.tls -}}
{{- $suffix := ternary "issued" "tls" $tls.certManager.enabled -}}
{{ $tls.existingSecret | default (printf "%s-%s-%s" (first .).Release.Name (last .) $suffix) }}
{{- end }}

{{/*
The data of both generated Secrets, as JSON by holder: what the cluster has, or else a new set.
It is remembered, so that every template sees the same. The authority's key is not kept.
*/}}
{{- define "givdist.certificates" -}}
{{- if not (hasKey .Values "_certificates") -}}
  {{- $data := dict -}}
  {{- range $holder := list "cluster" "client" -}}
    {{- with lookup "v1" "Secret" $.Release.Namespace (include "givdist.tlsSecret" (list $ $holder)) -}}
      {{- $_ := set $data $holder .data -}}
    {{- end -}}
  {{- end -}}
  {{- if lt (len $data) 2 -}}
    {{- $days := int .Values.tls.days -}}
    {{- $authority := genCA (printf "%s-authority" .Release.Name) $days -}}
    {{- range $holder := list "cluster" "client" -}}
      {{- $signed := genSignedCert (printf "%s-%s" $.Release.Name $holder) nil nil $days $authority -}}
      {{- $_ := set $data $holder (dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key)) -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set .Values "_certificates" $data -}}
{{- end -}}
{{ toJson .Values._certificates }}
{{- end }}
