# Every service in a container of its own, on the salt-master's host. Run ./init first.
#
# They share the host's network, because the bridge must reach the master on loopback and the broker the instance's
# role. The bus listens on loopback alone, and each service has its own user on it.
x-container: &container
  network_mode: host
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *container
  image: ${NATRON_IMAGE:-natron}
  depends_on: {nats: {condition: service_started, restart: true}}
  stop_grace_period: 30s
  # The group that may read ./config.
  group_add: ["${NATRON_GROUP:?run ./init first}"]
  # Every service reads the same `natron:` settings, from these two.
  volumes:
    - &cloud ./config/cloud:/etc/salt/cloud:ro
    - &more ./config/cloud.conf.d:/etc/salt/cloud.conf.d:ro

x-bus: &bus
  NATS_URL: nats://127.0.0.1:${NATS_PORT:-4222}

services:
  nats:
    <<: *container
    image: ${NATS_IMAGE:-nats:2.15}
    command: --config /etc/nats.conf --addr 127.0.0.1 --port ${NATS_PORT:-4222}
    env_file: [.env]
    volumes: ["./nats.conf:/etc/nats.conf:ro", "./accounts.conf:/etc/accounts.conf:ro", "bus:/data"]

  config-resolver:
    <<: *service
    command: serve config-resolver --listen ${METRICS_IP:-127.0.0.1}:9461
    environment:
      <<: *bus
      NATS_USER: config-resolver
      NATS_PASSWORD: ${NATRON_PASSWORD_CONFIG_RESOLVER}
    # It checks that each key exists, before a machine is launched.
    volumes: ["./config:/etc/salt:ro", "./keys:/etc/natron/keys:ro"]

  credential-broker:
    <<: *service
    command: serve credential-broker --listen ${METRICS_IP:-127.0.0.1}:9462
    environment:
      <<: *bus
      NATS_USER: credential-broker
      NATS_PASSWORD: ${NATRON_PASSWORD_CREDENTIAL_BROKER}
    env_file: [broker.env]
    volumes: ["./config:/etc/salt:ro", "./keys:/etc/natron/keys:ro", "broker:/var/lib/natron"]

  coordinator:
    <<: *service
    command: serve coordinator --listen ${METRICS_IP:-127.0.0.1}:9463
    environment:
      <<: *bus
      NATS_USER: coordinator
      NATS_PASSWORD: ${NATRON_PASSWORD_COORDINATOR}

  inventory:
    <<: *service
    command: serve inventory --listen ${METRICS_IP:-127.0.0.1}:9464
    environment:
      <<: *bus
      NATS_USER: inventory
      NATS_PASSWORD: ${NATRON_PASSWORD_INVENTORY}

  ec2-executor:
    <<: *service
    command: serve ec2-executor --listen ${METRICS_IP:-127.0.0.1}:9465
    environment:
      <<: *bus
      NATS_USER: ec2-executor
      NATS_PASSWORD: ${NATRON_PASSWORD_EC2_EXECUTOR}

  digitalocean-executor:
    <<: *service
    command: serve digitalocean-executor --listen ${METRICS_IP:-127.0.0.1}:9469
    environment:
      <<: *bus
      NATS_USER: digitalocean-executor
      NATS_PASSWORD: ${NATRON_PASSWORD_DIGITALOCEAN_EXECUTOR}

  openstack-executor:
    <<: *service
    command: serve openstack-executor --listen ${METRICS_IP:-127.0.0.1}:9472
    environment:
      <<: *bus
      NATS_USER: openstack-executor
      NATS_PASSWORD: ${NATRON_PASSWORD_OPENSTACK_EXECUTOR}

  minion-registrar:
    <<: *service
    command: serve minion-registrar --listen ${METRICS_IP:-127.0.0.1}:9466
    environment:
      <<: *bus
      NATS_USER: minion-registrar
      NATS_PASSWORD: ${NATRON_PASSWORD_MINION_REGISTRAR}

  reactor:
    <<: *service
    command: serve reactor --listen ${METRICS_IP:-127.0.0.1}:9467
    environment:
      <<: *bus
      NATS_USER: reactor
      NATS_PASSWORD: ${NATRON_PASSWORD_REACTOR}
    volumes: [*cloud, *more, "./config/natron.reactor.d:/etc/salt/natron.reactor.d:ro"]

  fleet-controller:
    <<: *service
    command: serve fleet-controller --listen ${METRICS_IP:-127.0.0.1}:9470
    environment:
      <<: *bus
      NATS_USER: fleet-controller
      NATS_PASSWORD: ${NATRON_PASSWORD_FLEET_CONTROLLER}

  # It idles until config/cloud has natron.http.
  gateway:
    <<: *service
    command: serve gateway --listen ${METRICS_IP:-127.0.0.1}:9471
    environment:
      <<: *bus
      NATS_USER: gateway
      NATS_PASSWORD: ${NATRON_PASSWORD_GATEWAY}
    volumes: [*cloud, *more, "./config/gateway:/etc/salt/gateway:ro"]

  salt-bridge:
    <<: *service
    command: serve salt-bridge --listen ${METRICS_IP:-127.0.0.1}:9468
    environment:
      <<: *bus
      NATS_USER: salt-bridge
      NATS_PASSWORD: ${NATRON_PASSWORD_SALT_BRIDGE}
      SALT_CLOUD_CONFIG: /etc/natron/config/cloud
      SALT_MASTER_CONFIG: ${SALT_ROOT:-}/etc/salt/master
    # It writes the master's keys, as whichever user the master runs as. SALT_ROOT is the master's root_dir.
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    volumes:
      - ./config/cloud:/etc/natron/config/cloud:ro
      - ./config/cloud.conf.d:/etc/natron/config/cloud.conf.d:ro
      - ${SALT_ROOT:-}/etc/salt:${SALT_ROOT:-}/etc/salt:ro
      - ${SALT_ROOT:-}/etc/salt/pki:${SALT_ROOT:-}/etc/salt/pki
      - ${SALT_ROOT:-}/var/cache/salt:${SALT_ROOT:-}/var/cache/salt
      - ${SALT_ROOT:-}/var/run/salt:${SALT_ROOT:-}/var/run/salt:ro

volumes:
  bus:
  broker:
