{{- if .Values.agent.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-agent
spec:
  updateStrategy: {rollingUpdate: {maxUnavailable: 5%}}
  selector:
    matchLabels:
      {{- include "fabriclens.labels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        {{- include "fabriclens.labels" . | nindent 8 }}
        app.kubernetes.io/component: agent
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      {{- include "fabriclens.everyPod" . | nindent 6 }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      {{- with .Values.agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      initContainers:
        {{- include "fabriclens.makeToken" (dict "image" .Values.agentImage "holder" `"$NODE_NAME"` "resources" .Values.agent.resources) | nindent 8 }}
      containers:
        - name: agent
          image: {{ .Values.agentImage | quote }}
          args: [agent, "--name=$(NODE_NAME)"]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- range .Values.agent.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            # Kubernetes gives capabilities to root only.
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.agent.hostDevices }}
            # No other container may open a device of the host, even one that is mounted into it.
            privileged: true
            {{- else }}
            # Kubernetes documents that SYS_ADMIN does not go with false.
            allowPrivilegeEscalation: {{ not (not .Values.agent.podRas) }}
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_READ_SEARCH, SETUID, SETGID, KILL, SYSLOG{{ if .Values.agent.podRas }}, SYS_ADMIN{{ end }}]
            {{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
            # The runtime's profile hides the /proc of privileged pods, which jobs that use RDMA often are.
            appArmorProfile: {type: Unconfined}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/fabriclens, readOnly: true}
            - {name: token, mountPath: /run/fabriclens, readOnly: true}
            - {name: state, mountPath: /var/lib/fabriclens}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            {{- if .Values.agent.rocm }}
            - {name: rocm, mountPath: /opt/rocm, readOnly: true}
            {{- end }}
      volumes:
        - {name: state, hostPath: {path: /var/lib/fabriclens-{{ .Release.Name }}, type: DirectoryOrCreate}}
        - {name: pod-resources, hostPath: {path: {{ print .Values.agent.kubeletRoot "/pod-resources" | quote }}}}
        - {name: pod-logs, hostPath: {path: {{ .Values.agent.podLogs | quote }}}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
        {{- with .Values.agent.rocm }}
        - {name: rocm, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
        {{- include "fabriclens.senderConfig" . | nindent 8 }}
{{- end }}
