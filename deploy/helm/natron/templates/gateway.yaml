{{- if hasKey (include "natron.services" . | fromJson) "gateway" }}
{{- $this := list . "gateway" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "natron.metadata" $this | nindent 2 }}
  annotations: {{ toJson .Values.gateway.service.annotations }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{- include "natron.selector" $this | nindent 4 }}
  ports: [{name: gateway, port: 8480, appProtocol: {{ if .Values.gateway.tlsSecret }}https{{ else }}http{{ end }}}]
{{- with .Values.gateway.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "natron.metadata" $this | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: {{ $.Release.Name }}-gateway, port: {name: gateway}}}}
{{- end }}
{{- end }}
{{- end }}
