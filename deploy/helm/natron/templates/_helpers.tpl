{{/* The next four take (list $ COMPONENT). */}}
{{- define "natron.selector" -}}
app.kubernetes.io/name: natron
app.kubernetes.io/instance: {{ (first .).Release.Name }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "natron.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "natron.selector" . | nindent 2 }}
{{- end }}

{{- define "natron.hookMetadata" -}}
{{ include "natron.metadata" . }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- define "natron.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "natron.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "natron.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "natron.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "natron.selector" . | nindent 6 }}
{{- end }}

{{- define "natron.containerSecurity" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "natron.secret" -}}
{{ .Values.existingSecret | default (print .Release.Name "-secrets") }}
{{- end }}

{{/* The Secrets that encrypt the chart's own bus. Each is empty where there is nothing to encrypt. */}}
{{- define "natron.clientTls" -}}
{{- if not .Values.bus.url }}{{ .Values.nats.tlsSecret | default (print .Release.Name "-tls") }}{{ end }}
{{- end }}

{{- define "natron.routeTls" -}}
{{- if and (not .Values.bus.url) (gt (int .Values.nats.replicas) 1) }}{{ .Values.nats.routeTlsSecret | default (print .Release.Name "-tls") }}{{ end }}
{{- end }}

{{/* The enabled services, each over the defaults, as JSON. */}}
{{- define "natron.services" -}}
{{- $enabled := dict }}
{{- range $name, $own := .Values.services }}
{{- $service := mergeOverwrite (deepCopy $.Values.defaults) $own }}
{{- if $service.enabled }}{{ $_ := set $enabled $name $service }}{{ end }}
{{- end }}
{{- toJson $enabled }}
{{- end }}

{{/* The `natron:` block that every service gets: config.cloud's, `settings` over it, and what the gateway's values imply. */}}
{{- define "natron.settings" -}}
{{- $cloud := fromYaml .Values.config.cloud }}
{{- if and $cloud.Error (regexMatch "(?m)^[\"']?natron[\"']?\\s*:" .Values.config.cloud) }}
{{- fail "config.cloud is not plain YAML, so only two services would see its `natron:` block: move that to `settings`" }}
{{- end }}
{{- if hasKey ($cloud.natron | default dict) "access" }}
{{- fail "config.cloud has access rules: move them to settings.access" }}
{{- end }}
{{- if hasKey $cloud "access" }}
{{- fail "`access:` is not under `natron:` in config.cloud: move it to settings.access" }}
{{- end }}
{{- $settings := mergeOverwrite ($cloud.natron | default dict) (deepCopy .Values.settings) }}
{{- if hasKey (include "natron.services" . | fromJson) "gateway" }}
{{- $http := dict }}
{{- if .Values.gateway.tlsSecret }}
{{- $_ := set $http "tls" (dict "cert" "/etc/natron/tls/tls.crt" "key" "/etc/natron/tls/tls.key") }}
{{- end }}
{{- if .Values.gateway.ingress.enabled }}
{{- $host := required "gateway.ingress needs a host" .Values.gateway.ingress.host }}
{{- $http = merge $http (dict "behind_proxy" true "url" (print "https://" $host)) }}
{{- end }}
{{- $http = mergeOverwrite $http ($settings.http | default dict) (dict "listen" "0.0.0.0:8480") }}
{{- if not (or $http.tls $http.behind_proxy) }}
{{- fail "the gateway needs TLS: set gateway.ingress, gateway.tlsSecret or settings.http.behind_proxy" }}
{{- end }}
{{- $_ := set $settings "http" $http }}
{{- end }}
{{- toYaml (dict "natron" $settings) }}
{{- end }}

{{/* An existingSecret needs no password for these, if their services are left out. */}}
{{- define "natron.optionalUsers" -}}
fleet-controller gateway openstack-executor
{{- end }}

{{/* Every user of the bus, separated by spaces. */}}
{{- define "natron.users" -}}
{{ regexFindAll "NATRON_PASSWORD_\\w+" (.Files.Get "files/accounts.conf") -1 | join " " | replace "NATRON_PASSWORD_" "" | lower | replace "_" "-" }}
{{- end }}

{{/* What one service may read, as name -> path and volume. Whole folders, because a subPath is never updated. */}}
{{- define "natron.mounts" -}}
{{- $name := last . }}
{{- with first . }}
{{- $broker := eq $name "credential-broker" }}
{{- $resolver := eq $name "config-resolver" }}
settings:
  path: /etc/salt/cloud.conf.d
  projected:
    sources:
      - configMap: {name: {{ .Release.Name }}-settings}
      {{- if or $broker $resolver }}
      - configMap: {name: {{ .Release.Name }}-cloud}
profiles: {path: /etc/salt/cloud.profiles.d, configMap: {name: {{ .Release.Name }}-profiles}}
{{- with .Values.config.keysSecret }}
keys: {path: /etc/salt/keys, secret: {secretName: {{ . }}, defaultMode: 0440}}
{{- end }}
{{- with .Values.config.providersSecret }}
providers: {path: /etc/salt/cloud.providers.d, secret: {secretName: {{ . }}, defaultMode: 0440}}
{{- end }}
{{- end }}
{{- if $resolver }}
scripts: {path: /etc/salt/cloud.deploy.d, configMap: {name: {{ .Release.Name }}-scripts}}
{{- end }}
{{- if eq $name "reactor" }}
rules: {path: /etc/salt/natron.reactor.d, configMap: {name: {{ .Release.Name }}-rules}}
{{- end }}
{{- if and (eq $name "gateway") .Values.gateway.tlsSecret }}
tls: {path: /etc/natron/tls, secret: {secretName: {{ .Values.gateway.tlsSecret }}, defaultMode: 0440}}
{{- end }}
{{- if and (eq $name "gateway") .Values.gateway.hooksSecret }}
hooks: {path: /etc/salt/hooks, secret: {secretName: {{ .Values.gateway.hooksSecret }}, defaultMode: 0440}}
{{- end }}
{{- if $broker }}
sealing:
  path: /var/lib/natron
  secret: {secretName: {{ include "natron.secret" . }}, defaultMode: 0440, items: [{key: sealing.key, path: sealing.key}]}
{{- end }}
{{- with .Values.bus.caSecret | default .Values.nats.tlsSecret | default (include "natron.clientTls" .) }}
ca: {path: /etc/natron/ca, secret: {secretName: {{ . }}, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}
{{- if eq .Values.bus.auth "creds" }}
creds:
  path: /etc/natron/creds
  secret:
    secretName: {{ required "bus.auth: creds needs existingSecret" .Values.existingSecret }}
    defaultMode: 0440
    items: [{key: {{ $name }}.creds, path: user.creds}]
{{- end }}
{{- end }}
{{- end }}

{{/* How a pod reaches the bus. It takes (list $ USER). */}}
{{- define "natron.busEnv" -}}
{{- $name := last . }}
{{- $mounts := include "natron.mounts" . | fromYaml }}
{{- with $top := first . -}}
- {name: NATS_URL, value: {{ $top.Values.bus.url | default (printf "nats://%s-nats:4222" $top.Release.Name) | quote }}}
{{- if eq $top.Values.bus.auth "password" }}
- {name: NATS_USER, value: {{ $name }}}
- {name: NATS_PASSWORD, valueFrom: {secretKeyRef: {name: {{ include "natron.secret" $top }}, key: {{ $name }}}}}
{{- end }}
{{- with $mounts.creds }}
- {name: NATS_CREDS, value: {{ .path }}/user.creds}
{{- end }}
{{- with $mounts.ca }}
- {name: NATS_CA, value: {{ .path }}/ca.crt}
{{- end }}
{{- end }}
{{- end }}
