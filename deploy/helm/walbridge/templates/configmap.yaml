apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "walbridge.name" . }}
  labels: {{- include "walbridge.labels" . | nindent 4 }}
data: {{- dict "pipeline.yaml" (include "walbridge.config" .) | toYaml | nindent 2 }}
