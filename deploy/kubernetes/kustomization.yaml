apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [redis.yaml, learner.yaml, api.yaml]
images:
  - name: streamalign
    newName: registry.example.com/streamalign # where you pushed the image
    newTag: 0.1.0
