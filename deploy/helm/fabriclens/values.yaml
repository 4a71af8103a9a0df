# Build both from deploy/Dockerfile, and push them where the cluster can pull.
image: fabriclens:latest
agentImage: fabriclens-agent:latest

cluster: default
# A Secret of yours with agent-token, operator-token and signing-key, each from `openssl rand -hex 32`,
# and with clickhouse-url if `clickhouse` is true. Each agent's own token is made from agent-token as its pod starts.
secret: fabriclens
# False keeps the embedded database on the server's volume.
clickhouse: false
# A TLS Secret for the service's name, with ca.crt. Needed unless plainHttp is true.
tlsSecret: ""
# Lets tokens and ClickHouse's password cross the cluster's network in the clear, as under a mesh that encrypts it.
plainHttp: false
# More keys of [serve.access], as TOML.
access: ""
# More sections, as TOML: [alerts], [agent], [serve.retention].
config: ""

server:
  # Besides the one that detects; needs `clickhouse`.
  extraReplicas: 0
  serviceType: ClusterIP
  storage: 100Gi
  storageClass: ""
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {cpu: "8", memory: 16Gi}

collect:
  # Watches the pods, and polls the switches that `config` names.
  enabled: true
  # Empty watches all. With a list, it gets a Role in each in place of a ClusterRole.
  namespaces: []
  # More keys of [collect.kubernetes], as TOML.
  kubernetes: ""
  storage: 5Gi
  resources:
    requests: {cpu: 200m, memory: 512Mi}
    limits: {cpu: "2", memory: 4Gi}

agent:
  enabled: true
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  # "nvidia" gives the agent NVML.
  runtimeClassName: ""
  kubeletRoot: /var/lib/kubelet
  podLogs: /var/log/pods
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {cpu: 250m, memory: 512Mi}
