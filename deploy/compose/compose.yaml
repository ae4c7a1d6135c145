# Three NATS nodes, two brokers and a load balancer, on one host. docs/cluster.md says how to run it.
name: wsbroker

x-nats: &nats
  image: nats:2.15-alpine
  command: ["--config", "/etc/wsbroker-nats/node.conf"]
  restart: unless-stopped
  networks: [feed]
  healthcheck:
    test: ["CMD", "wget", "--quiet", "--spider", "http://127.0.0.1:8222/healthz"]
    interval: 5s
    start_period: 30s

x-nats-environment: &nats-environment
  BROKER_PASSWORD: '"${BROKER_PASSWORD:?set it in .env}"'
  PUBLISHER_PASSWORD: '"${PUBLISHER_PASSWORD:?set it in .env}"'
  BACKEND_PASSWORD: '"${BACKEND_PASSWORD:?set it in .env}"'
  ROUTE_PASSWORD: '"${ROUTE_PASSWORD:?set it in .env}"'
  ROUTES: >-
    ["nats://route:${ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-3:6222"]

x-broker: &broker
  build: ../..
  command: ["serve"]
  restart: unless-stopped
  # Longer than the drain period, so that every client is sent its close frame.
  stop_grace_period: 30s
  networks: [edge, feed]
  ulimits:
    nofile: 1048576
  depends_on: [nats-1, nats-2, nats-3]
  environment:
    WSBROKER_CLUSTER: "true"
    WSBROKER_SEQUENCE: publisher
    WSBROKER_NATS: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
    WSBROKER_NATS_USER: broker
    WSBROKER_NATS_PASSWORD: ${BROKER_PASSWORD}
    WSBROKER_ADMIN_SECRET: ${ADMIN_SECRET:?set it in .env}
    # The balancer asks /readyz there.
    WSBROKER_ADMIN_LISTEN: ":8081"
    WSBROKER_TRUSTED_PROXIES: 172.28.80.2/32

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NODE_NAME: nats-1}
    volumes: ["../nats:/etc/wsbroker-nats:ro", "nats-1:/data"]
    ports: ["127.0.0.1:4222:4222"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NODE_NAME: nats-2}
    volumes: ["../nats:/etc/wsbroker-nats:ro", "nats-2:/data"]
    ports: ["127.0.0.1:4223:4222"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, NODE_NAME: nats-3}
    volumes: ["../nats:/etc/wsbroker-nats:ro", "nats-3:/data"]
    ports: ["127.0.0.1:4224:4222"]

  broker-1:
    <<: *broker
    ports: ["127.0.0.1:8081:8081"]
  broker-2:
    <<: *broker
    ports: ["127.0.0.1:8082:8081"]

  balancer:
    image: haproxy:lts-alpine
    restart: unless-stopped
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:8080:8080"]
    ulimits:
      nofile: 1048576
    depends_on: [broker-1, broker-2]
    networks:
      edge:
        # The one address whose X-Forwarded-For the brokers believe.
        ipv4_address: 172.28.80.2

networks:
  feed:
  edge:
    ipam:
      config:
        - subnet: 172.28.80.0/24
          ip_range: 172.28.80.128/25

volumes:
  nats-1:
  nats-2:
  nats-3:
