apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: conformance}
provisioner: local.berth.dev
parameters: {pool: conformance}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
