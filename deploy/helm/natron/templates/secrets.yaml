{{- /* A hook makes the Secrets in the cluster and leaves what they hold, so no render has a secret in it or changes one. */}}
{{- $arguments := list }}
{{- $names := list }}
{{- $optional := include "natron.optionalUsers" . | upper | replace "-" "_" | replace " " ",NATRON_PASSWORD_" }}
{{- if not .Values.existingSecret }}
{{- $names = append $names (include "natron.secret" .) }}
{{- $arguments = append $arguments (printf "--random=%s=%s,route,sealing.key" (last $names) (include "natron.users" . | replace " " ",")) }}
{{- else if not .Values.bus.url }}
{{- /* nats-server does not start while a user has no password. These stand in for any that existingSecret lacks. */}}
{{- $names = append $names (print .Release.Name "-spare-passwords") }}
{{- $arguments = append $arguments (printf "--random=%s=NATRON_PASSWORD_%s" (last $names) $optional) }}
{{- end }}
{{- $tls := print .Release.Name "-tls" }}
{{- if has $tls (list (include "natron.clientTls" .) (include "natron.routeTls" .)) }}
{{- $service := print .Release.Name "-nats" }}
{{- $inside := list $service (print $service "." .Release.Namespace) (print $service "." .Release.Namespace ".svc") (print "*." .Release.Name "-routes") }}
{{- $names = append $names $tls }}
{{- $arguments = append $arguments (printf "--tls=%s=%s" $tls (concat $inside (list "localhost" "127.0.0.1") .Values.nats.outsideNames | join ",")) }}
{{- end }}
{{- if $arguments }}
{{- $this := list . "secrets" }}
{{- $name := print .Release.Name "-secrets" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "natron.hookMetadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "natron.hookMetadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, update], resourceNames: {{ toJson $names }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "natron.hookMetadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "natron.hookMetadata" $this | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  template:
    metadata:
      labels: {{- include "natron.selector" $this | nindent 8 }}
    spec:
      {{- include "natron.pod" $this | replace "automountServiceAccountToken: false" "automountServiceAccountToken: true" | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      nodeSelector: {{ toJson .Values.defaults.nodeSelector }}
      tolerations: {{ toJson .Values.defaults.tolerations }}
      containers:
        - name: natron
          image: {{ .Values.image | quote }}
          args: {{ prepend $arguments "chart-secrets" | toJson }}
          resources: {{ toJson .Values.defaults.resources }}
          securityContext: {{ include "natron.containerSecurity" . }}
{{- end }}
