{{- with .Values.backup.schedule }}
{{- $this := list $ "backup" }}
{{- $mounts := include "natron.mounts" (list $ "admin") | fromYaml }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "natron.metadata" $this | nindent 2 }}
spec:
  schedule: {{ quote . }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {{- include "natron.selector" $this | nindent 12 }}
        spec:
          {{- include "natron.pod" $this | nindent 10 }}
          restartPolicy: Never
          nodeSelector: {{ toJson $.Values.defaults.nodeSelector }}
          tolerations: {{ toJson $.Values.defaults.tolerations }}
          containers:
            - name: natron
              image: {{ $.Values.image | quote }}
              args: [backup, /backups, --keep, {{ quote $.Values.backup.keep }}]
              resources: {{ toJson $.Values.defaults.resources }}
              securityContext: {{ include "natron.containerSecurity" $ }}
              env: {{- include "natron.busEnv" (list $ "admin") | nindent 16 }}
              volumeMounts:
                - {name: backups, mountPath: /backups}
                {{- range $volume, $mount := $mounts }}
                - {name: {{ $volume }}, mountPath: {{ $mount.path }}, readOnly: true}
                {{- end }}
          volumes:
            - name: backups
              persistentVolumeClaim: {claimName: {{ required "backup.schedule needs backup.claim" $.Values.backup.claim }}}
            {{- range $volume, $mount := $mounts }}
            - {{ set (omit $mount "path") "name" $volume | toJson }}
            {{- end }}
{{- end }}
