{{- if (.Values.check).schedule }}
{{- $role := printf "%s-%s-cordon-nodes" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-check
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $role }}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $role }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-check, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ .Release.Name }}-check
spec:
  schedule: {{ .Values.check.schedule | quote }}
  # Two at once could each cordon their full share.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      # One that hangs would hold back all later ones.
      activeDeadlineSeconds: 600
      template:
        metadata:
          labels:
            {{- include "fabriclens.labels" . | nindent 12 }}
            app.kubernetes.io/component: check
        spec:
          restartPolicy: Never
          serviceAccountName: {{ .Release.Name }}-check
          {{- include "fabriclens.everyPod" . | nindent 10 }}
          {{- include "fabriclens.ordinaryUser" . | nindent 10 }}
          {{- $resources := .Values.check.resources | default dict }}
          initContainers:
            {{- include "fabriclens.makeToken" (dict "image" .Values.image "holder" `"$NODE_NAME"` "resources" $resources) | nindent 12 }}
          containers:
            - name: check
              image: {{ .Values.image | quote }}
              args: [check, --drain]
              resources: {{ toJson $resources }}
              securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
              volumeMounts:
                - {name: config, mountPath: /etc/fabriclens, readOnly: true}
                - {name: token, mountPath: /run/fabriclens, readOnly: true}
          volumes:
            {{- include "fabriclens.senderConfig" . | nindent 12 }}
{{- end }}
