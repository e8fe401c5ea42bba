{{- if not .Values.bus.url }}
{{- if ne .Values.bus.auth "password" }}{{ fail "the chart's own bus takes passwords: set bus.url, or leave bus.auth alone" }}{{ end }}
{{- $this := list . "nats" }}
{{- $name := print .Release.Name "-nats" }}
{{- $nodes := int .Values.nats.replicas }}
{{- $config := dict "accounts.conf" (.Files.Get "files/accounts.conf") "nats.conf" (tpl (.Files.Get "files/nats.conf") .) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "natron.metadata" $this | nindent 2 }}
data: {{- toYaml $config | nindent 2 }}
---
{{ include "natron.disruptionBudget" $this }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "natron.metadata" $this | nindent 2 }}
  annotations: {{ toJson .Values.nats.service.annotations }}
spec:
  type: {{ .Values.nats.service.type }}
  selector: {{- include "natron.selector" $this | nindent 4 }}
  ports: [{name: client, port: 4222}]
---
apiVersion: v1
kind: Service
metadata: {{- include "natron.metadata" (list . "routes") | nindent 2 }}
spec:
  clusterIP: None
  # No node is ready before it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "natron.selector" $this | nindent 4 }}
  ports: [{name: cluster, port: 6222}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "natron.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $nodes }}
  serviceName: {{ .Release.Name }}-routes
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "natron.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "natron.selector" $this | nindent 8 }}
      annotations:
        checksum/config: {{ toJson (list $config .Values.nats.outsideNames) | sha256sum }}
    spec:
      {{- include "natron.pod" $this | nindent 6 }}
      containers:
        - name: nats
          image: {{ .Values.nats.image | quote }}
          args: [--config, /etc/nats-config/nats.conf]
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          livenessProbe: {httpGet: {path: /, port: monitor}, timeoutSeconds: 5}
          # Healthy means caught up on every stream, so an upgrade waits for each node before it takes the next.
          startupProbe: {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5, periodSeconds: 5, failureThreshold: 180}
          resources: {{ toJson .Values.nats.resources }}
          securityContext: {{ include "natron.containerSecurity" . }}
          {{- if .Values.existingSecret }}
          envFrom: [{secretRef: {name: {{ .Release.Name }}-spare-passwords}}]
          {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- range append (include "natron.users" . | splitList " ") "route" }}
            - name: NATRON_PASSWORD_{{ . | upper | replace "-" "_" }}
              valueFrom: {secretKeyRef: {name: {{ include "natron.secret" $ }}, key: {{ . }}, optional: {{ include "natron.optionalUsers" $ | splitList " " | has . }}}}
            {{- end }}
            {{- range until $nodes }}
            - name: ROUTE_{{ . }}
              value: '"nats://route:$(NATRON_PASSWORD_ROUTE)@{{ $name }}-{{ . }}.{{ $.Release.Name }}-routes:6222"'
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats-config, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /etc/nats-tls, readOnly: true}
            {{- if include "natron.routeTls" . }}
            - {name: route-tls, mountPath: /etc/nats-route-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - name: tls
          secret:
            secretName: {{ include "natron.clientTls" . }}
            defaultMode: 0440
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- with include "natron.routeTls" . }}
        - name: route-tls
          secret:
            secretName: {{ . }}
            defaultMode: 0440
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nats.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.nats.storage }}}}
{{- end }}
