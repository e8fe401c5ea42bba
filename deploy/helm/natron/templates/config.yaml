{{- $config := .Values.config }}
{{- $settings := dict "natron.conf" (include "natron.settings" .) }}
{{- range $name, $files := dict "settings" $settings "cloud" (dict "cloud.conf" $config.cloud) "profiles" $config.profiles "scripts" $config.deployScripts "rules" $config.rules }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "natron.metadata" (list $ $name) | nindent 2 }}
data: {{- toYaml $files | nindent 2 }}
{{- end }}
