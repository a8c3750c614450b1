# A Ray cluster for the KubeRay operator: `kubectl apply -f kuberay.yaml`. See docs/clusters.md.
# It needs the image of the Dockerfile beside this file, and a ReadWriteMany claim named curation-data.
# The GPU nodes need an NVIDIA driver of 580 or later.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: curation
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  headGroupSpec:  # runs `dvc repro`: its memory must hold what `curation clean --dry-run` says
    rayStartParams:
      disable-usage-stats: "true"
    template:
      spec:
        containers:
          - name: head
            image: YOUR_REGISTRY/curation
            resources:
              limits: {cpu: "16", memory: 32Gi}
            volumeMounts: [{name: data, mountPath: /data}]
        volumes:
          - name: data
            persistentVolumeClaim: {claimName: curation-data}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2  # a fixed number: a job takes the GPUs that are there when it starts
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: YOUR_REGISTRY/curation
              resources:
                limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4"}
              volumeMounts: [{name: data, mountPath: /data}]
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: curation-data}
