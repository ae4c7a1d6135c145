network: mainnet
cluster: true
sequence: publisher
# For the probes and Prometheus. The Service does not expose it.
admin_listen: ":8081"
tls:
  cert: /etc/wsbroker/tls/tls.crt
  key: /etc/wsbroker/tls/tls.key
nats:
  urls: ["nats://nats.nats.svc:4222"]
  user: broker
