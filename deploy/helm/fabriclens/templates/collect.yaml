{{- if .Values.collect.enabled }}
apiVersion: apps/v1
# Its volume remembers restarts, which the API forgets with their pods.
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-collect
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-collect
  selector:
    matchLabels:
      {{- include "fabriclens.labels" . | nindent 6 }}
      app.kubernetes.io/component: collect
  template:
    metadata:
      labels:
        {{- include "fabriclens.labels" . | nindent 8 }}
        app.kubernetes.io/component: collect
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}-collect
      {{- include "fabriclens.everyPod" . | nindent 6 }}
      {{- include "fabriclens.ordinaryUser" . | nindent 6 }}
      initContainers:
        {{- include "fabriclens.makeToken" (dict "image" .Values.image "holder" "--collect" "resources" .Values.collect.resources) | nindent 8 }}
      containers:
        - name: collect
          image: {{ .Values.image | quote }}
          args: [collect]
          {{- with .Values.collect.env }}
          env: {{ toJson . }}
          {{- end }}
          {{- if .Values.collect.sflowService }}
          ports: [{name: sflow, containerPort: 6343, protocol: UDP}]
          {{- end }}
          resources: {{ toJson .Values.collect.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/fabriclens, readOnly: true}
            - {name: token, mountPath: /run/fabriclens, readOnly: true}
            - {name: state, mountPath: /var/lib/fabriclens}
            {{- range $number, $name := .Values.collect.secrets }}
            - {name: secret-{{ $number }}, mountPath: {{ print "/secrets/" $name | quote }}, readOnly: true}
            {{- end }}
            {{- range $number, $name := .Values.collect.configMaps }}
            - {name: config-map-{{ $number }}, mountPath: {{ print "/config-maps/" $name | quote }}, readOnly: true}
            {{- end }}
      volumes:
        {{- include "fabriclens.senderConfig" . | nindent 8 }}
        {{- range $number, $name := .Values.collect.secrets }}
        - {name: secret-{{ $number }}, secret: {secretName: {{ quote $name }}}}
        {{- end }}
        {{- range $number, $name := .Values.collect.configMaps }}
        - {name: config-map-{{ $number }}, configMap: {name: {{ quote $name }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.collect.storage }}}}
        {{- with .Values.server.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- with .Values.collect.sflowService }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-sflow
  annotations: {{ toJson (.annotations | default dict) }}
spec:
  ports:
    - {name: sflow, protocol: UDP, port: 6343, targetPort: sflow{{ with .nodePort }}, nodePort: {{ . }}{{ end }}}
  selector:
    {{- include "fabriclens.labels" $ | nindent 4 }}
    app.kubernetes.io/component: collect
  {{- with omit . "annotations" "nodePort" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- end }}
