{{- if eq (include "givdist.tlsSource" .) "cert-manager" }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- $authority := printf "%s-authority" .Release.Name }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" $authority }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "givdist.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "givdist.metadata" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ quote $authority }}
  secretName: {{ quote $authority }}
  duration: 175200h
  # With the same key, a renewed authority still vouches for the certificates in use.
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ include "givdist.name" (list . "self-signed") }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "givdist.metadata" (list . "authority") | nindent 2 }}
spec:
  ca: {secretName: {{ quote $authority }}}
{{- end }}
{{- range $holder := list "cluster" "client" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "givdist.metadata" (list $ $holder) | nindent 2 }}
spec:
  commonName: {{ include "givdist.name" (list $ $holder) }}
  secretName: {{ include "givdist.tlsSecret" (list $ $holder) | quote }}
  duration: {{ mul $.Values.tls.days 24 }}h
  usages: [digital signature, key encipherment, client auth{{ if eq $holder "cluster" }}, server auth{{ end }}]
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
