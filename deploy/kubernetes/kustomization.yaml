# Three brokers that share an existing NATS with JetStream. docs/operations.md says what to set first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wsbroker
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
images:
  - {name: wsbroker, newName: registry.example.com/wsbroker, newTag: v0.1.0}
# The map's name holds a hash of the file, so a change of settings rolls the pods.
configMapGenerator:
  - {name: wsbroker, files: [wsbroker.yaml]}
