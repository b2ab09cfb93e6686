{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "givdist.metadata" (list $ "givdist") | nindent 2 }}
spec:
  {{- $ownPods := dict "matchLabels" (include "givdist.releaseLabels" $ | fromYaml) }}
  podSelector: {{ toJson $ownPods }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 8786}, {protocol: TCP, port: 8788}]
      from: {{ prepend .clientsFrom (dict "podSelector" $ownPods) | toJson }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with .dashboardFrom }}
    - ports: [{protocol: TCP, port: 8787}]
      from: {{ toJson . }}
    {{- end }}
{{- else if or .clientsFrom .dashboardFrom }}
{{- fail "networkPolicy.clientsFrom and dashboardFrom need networkPolicy.enabled." }}
{{- end }}
{{- end }}
