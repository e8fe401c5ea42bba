{{- $services := include "natron.services" . | fromJson }}
{{- range $name, $service := $services }}
{{- $this := list $ $name }}
{{- $mounts := include "natron.mounts" $this | fromYaml }}
{{- if eq $name "credential-broker" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "natron.metadata" $this | nindent 2 }}
  annotations: {{ toJson $.Values.serviceAccount.annotations }}
{{- end }}
---
{{ include "natron.disruptionBudget" $this }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "natron.metadata" $this | nindent 2 }}
spec:
  {{- if not $service.autoscaling.enabled }}
  replicas: {{ $service.replicas }}
  {{- end }}
  # One version runs at a time. Requests and jobs wait on the bus meanwhile.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "natron.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "natron.selector" $this | nindent 8 }}
      annotations:
        checksum/settings: {{ include "natron.settings" $ | sha256sum }}
    spec:
      {{- include "natron.pod" $this | nindent 6 }}
      {{- if eq $name "credential-broker" }}
      serviceAccountName: {{ $.Release.Name }}-{{ $name }}
      {{- end }}
      nodeSelector: {{ toJson $service.nodeSelector }}
      tolerations: {{ toJson $service.tolerations }}
      containers:
        - name: natron
          image: {{ $.Values.image | quote }}
          args: [serve, {{ $name }}, --listen, "0.0.0.0:9464"]
          ports:
            - {name: metrics, containerPort: 9464}
            {{- if eq $name "gateway" }}
            - {name: gateway, containerPort: 8480}
            {{- end }}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5, periodSeconds: 5}
          resources: {{ toJson $service.resources }}
          securityContext: {{ include "natron.containerSecurity" . }}
          envFrom: {{ toJson $service.envFrom }}
          env:
            {{- include "natron.busEnv" $this | nindent 12 }}
            {{- if and (eq $name "gateway") $.Values.gateway.oidcSecret }}
            - {name: NATRON_OIDC_CLIENT_SECRET, valueFrom: {secretKeyRef: {name: {{ $.Values.gateway.oidcSecret }}, key: client-secret}}}
            {{- end }}
            {{- range $variable, $value := $service.env }}
            - {name: {{ $variable }}, value: {{ quote $value }}}
            {{- end }}
          volumeMounts:
            {{- range $volume, $mount := $mounts }}
            - {name: {{ $volume }}, mountPath: {{ $mount.path }}, readOnly: true}
            {{- end }}
            {{- range $service.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $volume, $mount := $mounts }}
        - {{ set (omit $mount "path") "name" $volume | toJson }}
        {{- end }}
        {{- range $service.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
