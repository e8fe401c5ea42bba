# Built by `make image`. Push it to a registry of your own.
image: natron:0.2.0
imagePullSecrets: []

# The `natron:` block of the cloud file, with the access rules. A change restarts the services.
settings: {}

# Each map is file name -> text. Edits reach running services within about a minute.
config:
  # salt-cloud's global settings, such as `minion:` and sdb profiles.
  cloud: ""
  profiles: {}
  deployScripts: {}
  rules: {}
  # Your Secret of provider files (*.conf), for the resolver and the broker.
  providersSecret: ""
  # Your Secret of SSH keys, in /etc/salt/keys. The broker reads them, and the resolver checks that they exist.
  keysSecret: ""

# Your Secret with `sealing.key` and a password under each bus user's name. By default a hook makes
# <release>-secrets in the cluster. No render, upgrade or uninstall changes what it holds.
existingSecret: ""

# For every service. Each entry of `services` can override any of it.
defaults:
  enabled: true
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Whether the network policy lets it reach more than the bus and DNS.
  outbound: false
  # Name -> value, such as OTEL_EXPORTER_OTLP_ENDPOINT.
  env: {}
  envFrom: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  # With KEDA: one replica for every `threshold` queued commands.
  autoscaling: {enabled: false, maxReplicas: 10, threshold: 50}

# Disable a service to run it elsewhere.
services:
  config-resolver: {}
  credential-broker: {outbound: true}
  coordinator: {}
  inventory: {}
  ec2-executor: {outbound: true}
  digitalocean-executor: {outbound: true}
  openstack-executor: {outbound: true}
  minion-registrar: {outbound: true}
  reactor: {outbound: true}
  fleet-controller: {}
  # The HTTP API and the console: see `gateway` below. It goes out only to the identity provider.
  gateway: {enabled: false, outbound: true}
  # It belongs on the master's host.
  salt-bridge: {enabled: false, outbound: true}

# With services.gateway.enabled. It needs an Ingress, a Secret of its own, or `behind_proxy` in settings.http.
# The rest of its settings, such as `oidc`, go there too.
gateway:
  # A Secret with tls.crt and tls.key, for the gateway itself to do TLS with.
  tlsSecret: ""
  # A Secret with the key client-secret, for settings.http.oidc.
  oidcSecret: ""
  # A Secret whose keys appear in /etc/salt/hooks, for `secret_file: hooks/KEY` under settings.http.hooks.
  hooksSecret: ""
  service: {type: ClusterIP, annotations: {}}
  # Without `tlsSecret`, the controller must have a certificate of its own for the host.
  ingress: {enabled: false, host: "", className: "", tlsSecret: "", annotations: {}}

# The broker's service account, which is the only one that needs a role. For IRSA, set eks.amazonaws.com/role-arn.
serviceAccount:
  annotations: {}

# How the services reach the bus.
bus:
  # Your own JetStream, in place of the one below.
  url: ""
  port: 4222
  # password, none, or creds: then existingSecret holds <service>.creds.
  auth: password
  # A Secret with ca.crt. It defaults to the one that the chart's bus uses.
  caSecret: ""

nats:
  image: nats:2.15
  replicas: 3
  storage: 5Gi
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  # The bus always has TLS. The chart makes a certificate and keeps it in <release>-tls, with these further names or
  # addresses, by which the bridge and other clients outside the cluster reach it.
  outsideNames: []
  # Your own, each a Secret with tls.crt, tls.key and ca.crt. The first is for <release>-nats and any outside name. The
  # second is for *.<release>-routes, as server and client.
  tlsSecret: ""
  routeTlsSecret: ""
  # The bridge, and any client outside the cluster, needs a way in.
  service: {type: ClusterIP, annotations: {}}

# Runs `natron backup` as the bus user admin. A backup can be restored only with the sealing key, so keep a copy of that too.
backup:
  # In cron's five fields. Empty means never.
  schedule: ""
  # Your PersistentVolumeClaim, which gets a file for each backup.
  claim: ""
  keep: 14

networkPolicy:
  enabled: true
  # Who may reach the bus from outside this release, the gateway, and the metrics. Empty means anyone.
  busPeers: []
  gatewayPeers: []
  metricsPeers: []
  # For every service, such as to an OTLP collector.
  extraEgress: []

monitoring:
  serviceMonitor: {enabled: false, labels: {}}
  # Where KEDA reads the queue's depth.
  prometheusUrl: ""
