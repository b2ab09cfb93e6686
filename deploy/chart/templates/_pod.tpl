{{/*
What every pod has in common. Takes a dict of:
  root       the root context
  component  scheduler, worker, job or test
  settings   its values: resources, scratchSize and where it may run
  args       its command, as lines of YAML; the image's entry point runs it
  httpPort   for a server, the port to probe
The caller may add further fields of the pod's spec.
*/}}
{{- define "givdist.pod" -}}
{{- $values := .root.Values -}}
{{- $readsData := has .component (list "worker" "job") -}}
{{- $claim := and $readsData $values.sharedVolume.existingClaim -}}
serviceAccountName: {{ $values.serviceAccount.existingName | default (printf "%s-givdist" .root.Release.Name) | quote }}
automountServiceAccountToken: false
# A Service named dask-* would otherwise turn into DASK_* settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with $values.podSecurityContext }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick .settings "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
containers:
  - name: {{ .component }}
    {{- $repository := required "Set image.repository to an image built from deploy/Dockerfile." $values.image.repository }}
    image: {{ printf "%s:%s" $repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args:
      {{- .args | trim | nindent 6 }}
    env:
      {{- include "givdist.env" . | nindent 6 }}
    {{- if and $readsData $values.s3.existingSecret }}
    envFrom:
      - secretRef: {name: {{ quote $values.s3.existingSecret }}}
    {{- end }}
    resources: {{ toJson .settings.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    {{- with .httpPort }}
    {{- include "givdist.probes" . | nindent 4 }}
    {{- end }}
    volumeMounts:
      - {name: scratch, mountPath: /tmp}
      - {name: config, mountPath: /etc/givdist/config, readOnly: true}
      {{- if $values.tls.enabled }}
      - {name: tls, mountPath: /etc/givdist/tls, readOnly: true}
      {{- end }}
      {{- if $claim }}
      - {name: shared, mountPath: {{ quote $values.sharedVolume.mountPath }}}
      {{- end }}
volumes:
  - name: scratch
    emptyDir: {sizeLimit: {{ quote .settings.scratchSize }}}
  - name: config
    configMap: {name: {{ include "givdist.name" (list .root "config") }}}
  {{- if $values.tls.enabled }}
  - name: tls
    {{- $holder := has .component (list "scheduler" "worker") | ternary "cluster" "client" }}
    secret: {secretName: {{ include "givdist.tlsSecret" (list .root $holder) | quote }}}
  {{- end }}
  {{- if $claim }}
  - name: shared
    persistentVolumeClaim: {claimName: {{ quote $claim }}}
  {{- end }}
{{- end }}

{{- define "givdist.env" -}}
{{- $values := .root.Values -}}
{{- $env := dict "DASK_CONFIG" "/etc/givdist/config/dask.yaml" "GIVDIST_SCHEDULER" (include "givdist.schedulerAddress" .root) -}}
{{- /* Never fall back on the node's own cloud role. */ -}}
{{- $_ := set $env "AWS_EC2_METADATA_DISABLED" "true" -}}
{{- with $values.s3.endpoint }}{{ $_ := set $env "AWS_ENDPOINT_URL" . }}{{ end -}}
{{- with $values.s3.region }}{{ $_ := set $env "AWS_DEFAULT_REGION" . }}{{ end -}}
{{- /* What Dask's nanny would set. Here the kubelet does the nanny's job. */ -}}
{{- $env = merge $env (dict "OMP_NUM_THREADS" "1" "OPENBLAS_NUM_THREADS" "1" "MALLOC_TRIM_THRESHOLD_" "65536") -}}
- {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: "1"}}}
- {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
{{- range $name, $value := mergeOverwrite $env $values.env }}
- {name: {{ quote $name }}, value: {{ include "givdist.literal" $value }}}
{{- end }}
{{- end }}

{{/* Takes the port. A busy process answers late, and a restart loses work, so these are patient. */}}
{{- define "givdist.probes" -}}
{{- $check := dict "command" (list "python" "-I" "-S" "/etc/givdist/config/probe.py" (toString .)) | toJson -}}
startupProbe: {exec: {{ $check }}, timeoutSeconds: 15, periodSeconds: 3, failureThreshold: 100}
readinessProbe: {exec: {{ $check }}, timeoutSeconds: 15, periodSeconds: 20, failureThreshold: 6}
livenessProbe: {exec: {{ $check }}, timeoutSeconds: 15, periodSeconds: 30, failureThreshold: 10}
{{- end }}

{{/* Dask reads its settings and certificates once, so a change to them must replace the pods. */}}
{{- define "givdist.restartOnChange" -}}
checksum/config: {{ include "givdist.configFiles" . | sha256sum | quote }}
{{- if eq (include "givdist.tlsSource" .) "generated" }}
checksum/authority: {{ index (include "givdist.certificates" . | fromJson) "cluster" "ca.crt" | sha256sum | quote }}
{{- end }}
{{- end }}
