{{- $scheme := include "fabriclens.scheme" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  fabriclens.toml: |
    cluster = {{ .Values.cluster | quote }}
    server = "{{ $scheme }}://{{ .Release.Name }}.{{ .Release.Namespace }}.svc:8471"
    agent_token = "file:/run/fabriclens/token"
    {{- if .Values.tlsSecret }}
    ca_file = "/etc/fabriclens/ca.crt"
    {{- end }}
    {{- if .Values.plainHttp }}
    plain_http = true
    {{- else if not .Values.tlsSecret }}
    {{- fail "set tlsSecret, or plainHttp: true if tokens may cross the cluster's network in the clear" }}
    {{- end }}

    [serve]
    host = "0.0.0.0"
    detector_url = "{{ $scheme }}://{{ .Release.Name }}-detector.{{ .Release.Namespace }}.svc:8471"
    {{- if .Values.clickhouse }}
    clickhouse = "file:/etc/fabriclens/clickhouse-url"
    {{- end }}
    {{- if .Values.tlsSecret }}
    certificate_file = "/etc/fabriclens/tls.crt"
    key_file = "/etc/fabriclens/tls.key"
    {{- end }}

    [serve.access]
    agent_tokens = ["file:/etc/fabriclens/agent-token"]
    operator_tokens = ["file:/etc/fabriclens/operator-token"]
    signing_key = "file:/etc/fabriclens/signing-key"
    {{- .Values.access | nindent 4 }}
    {{- if and .Values.collect.enabled .Values.collect.sflowService }}

    [collect.sflow]
    listen = "0.0.0.0:6343"
    {{- end }}
    {{- if or .Values.collect.enabled (.Values.check).schedule }}

    [collect.kubernetes]
    namespaces = {{ toJson .Values.collect.namespaces }}
    {{- .Values.collect.kubernetes | nindent 4 }}
    {{- end }}
    {{- .Values.config | nindent 4 }}
