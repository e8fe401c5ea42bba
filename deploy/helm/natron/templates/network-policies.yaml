{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $nats := dict "podSelector" (dict "matchLabels" (include "natron.selector" (list . "nats") | fromYaml)) | toJson }}
{{- $release := dict "podSelector" (dict "matchLabels" (include "natron.selector" (list . "") | fromYaml)) }}
{{- $dns := "{ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]}" }}
{{- range $name, $service := include "natron.services" . | fromJson }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "natron.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "natron.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - {ports: [{port: metrics}], from: {{ toJson $policy.metricsPeers }}}
    {{- if eq $name "gateway" }}
    - {ports: [{port: gateway}], from: {{ toJson $policy.gatewayPeers }}}
    {{- end }}
  egress:
    - {{ $dns }}
    {{- if $.Values.bus.url }}
    - {ports: [{port: {{ $.Values.bus.port }}}]}
    {{- else }}
    - {ports: [{port: 4222}], to: [{{ $nats }}]}
    {{- end }}
    {{- if and $service.outbound (eq $name "credential-broker") }}
    - {}
    {{- else if $service.outbound }}
    # Anywhere but the link-local addresses that hand out the node's credentials.
    - to: [{ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}}]
    {{- end }}
    {{- range $policy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- if not .Values.bus.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "natron.metadata" (list . "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "natron.selector" (list . "nats") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - {ports: [{port: 4222}], from: {{ $policy.busPeers | empty | ternary list (append $policy.busPeers $release) | toJson }}}
    - {ports: [{port: 6222}], from: [{{ $nats }}]}
  egress:
    - {{ $dns }}
    - {ports: [{port: 6222}], to: [{{ $nats }}]}
{{- end }}
{{- end }}
