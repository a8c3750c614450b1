# Ray's cluster launcher, on AWS: `ray up launcher.yaml`. See docs/clusters.md.
cluster_name: curation
provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu

# Build it from the Dockerfile beside this file.
docker:
  image: YOUR_REGISTRY/curation
  container_name: curation
  run_options: [--ulimit nofile=65536:65536]

max_workers: 2
head_node_type: head
available_node_types:
  head:  # runs `dvc repro`: its disk and memory must hold what `curation clean --dry-run` says
    resources: {}
    node_config:
      InstanceType: m7i.4xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:  # a fixed number: a job takes the GPUs that are there when it starts
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: g6.12xlarge
      # The launcher gives only the head access to S3. Name a profile that may read the sources and write the store.
      IamInstanceProfile: {Name: YOUR_PROFILE}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}

# One token for all nodes. Make it with: mkdir -p ~/.ray && openssl rand -hex 32 > ~/.ray/auth_token
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
