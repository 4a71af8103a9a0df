{{- define "fabriclens.scheme" }}{{ ternary "https" "http" (ne .Values.tlsSecret "") }}{{ end }}

{{- define "fabriclens.labels" -}}
app.kubernetes.io/name: fabriclens
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "fabriclens.everyPod" -}}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Without the policy, the kubelet would visit each file of a volume at each start. */}}
{{- define "fabriclens.ordinaryUser" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 8471
  fsGroup: 8471
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "fabriclens.server" -}}
metadata:
  labels:
    {{- include "fabriclens.labels" .root | nindent 4 }}
    app.kubernetes.io/component: server
    fabriclens/detects: {{ .detects | quote }}
  annotations:
    checksum/config: {{ include (print .root.Template.BasePath "/config.yaml") .root | sha256sum }}
spec:
  automountServiceAccountToken: false
  {{- include "fabriclens.everyPod" .root | nindent 2 }}
  terminationGracePeriodSeconds: 300
  {{- include "fabriclens.ordinaryUser" .root | nindent 2 }}
  containers:
    - name: server
      image: {{ .root.Values.image | quote }}
      args: [serve, {{ ternary "--detect" "--no-detect" .detects }}]
      {{- with .root.Values.server.env }}
      env: {{ toJson . }}
      {{- end }}
      ports: [{name: api, containerPort: 8471}]
      {{- $scheme := include "fabriclens.scheme" .root | upper }}
      startupProbe: {httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}, failureThreshold: 60}
      livenessProbe: {httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}, timeoutSeconds: 10, failureThreshold: 6}
      readinessProbe: {httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}, timeoutSeconds: 10}
      resources: {{ toJson .root.Values.server.resources }}
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: config, mountPath: /etc/fabriclens, readOnly: true}
        - {name: state, mountPath: /var/lib/fabriclens}
        - {name: scratch, mountPath: /tmp}
  volumes:
    - {name: scratch, emptyDir: {}}
    {{- if not .detects }}
    - {name: state, emptyDir: {}}
    {{- end }}
    - name: config
      projected:
        sources:
          - configMap: {name: {{ .root.Release.Name }}}
          - secret: {name: {{ .root.Values.secret | quote }}}
          {{- with .root.Values.tlsSecret }}
          - secret: {name: {{ quote . }}}
          {{- end }}
{{- end }}

{{/* Only this container sees the key; the one that stays gets a token of its own. */}}
{{- define "fabriclens.makeToken" -}}
- name: token
  image: {{ .image | quote }}
  command: [sh, -c, 'fabriclens token {{ .holder }} > /run/fabriclens/token']
  env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
  resources: {{ toJson .resources }}
  securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
  volumeMounts:
    - {name: key, mountPath: /etc/fabriclens, readOnly: true}
    - {name: token, mountPath: /run/fabriclens}
{{- end }}

{{- define "fabriclens.senderConfig" -}}
- {name: token, emptyDir: {medium: Memory}}
- name: key
  projected:
    sources:
      - configMap: {name: {{ .Release.Name }}}
      - secret: {name: {{ .Values.secret | quote }}, items: [{key: agent-token, path: agent-token}]}
- name: config
  projected:
    sources:
      - configMap: {name: {{ .Release.Name }}}
      {{- with .Values.tlsSecret }}
      - secret: {name: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
      {{- end }}
{{- end }}
