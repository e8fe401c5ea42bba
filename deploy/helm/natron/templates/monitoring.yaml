{{- if .Values.monitoring.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "natron.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "natron.selector" (list . "") | nindent 4 }}
  ports: [{name: metrics, port: 9464, targetPort: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.monitoring.serviceMonitor.labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "natron.selector" (list . "metrics") | nindent 6 }}
  endpoints: [{port: metrics}]
{{- end }}
{{- range $name, $service := include "natron.services" . | fromJson }}
{{- if $service.autoscaling.enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "natron.metadata" (list $ $name) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $.Release.Name }}-{{ $name }}}
  minReplicaCount: {{ $service.replicas }}
  maxReplicaCount: {{ $service.autoscaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling needs monitoring.prometheusUrl" $.Values.monitoring.prometheusUrl }}
        query: max(natron_queue_depth{stream="commands",namespace="{{ $.Release.Namespace }}"})
        threshold: {{ quote $service.autoscaling.threshold }}
{{- end }}
{{- end }}
