# Ray's cluster launcher, on AWS: `ray up launcher.yaml`. See docs/clusters.md.
cluster_name: curation
provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu

# YOUR_AMI needs Docker and an NVIDIA driver of 580 or later, which Ray's default image lacks. For AWS's current one:
#   aws ssm get-parameter --query Parameter.Value \
#     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id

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
      ImageId: YOUR_AMI
      # The head starts the workers. Its role needs AmazonEC2FullAccess, the same access to S3 as theirs, and
      # iam:PassRole on the role of YOUR_WORKER_PROFILE, which Ray's default role lacks.
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:  # a fixed number: a job takes the GPUs that are there when it starts. One node runs evolve
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: YOUR_AMI
      # Its role must read the sources, and read and write the store.
      IamInstanceProfile: {Name: YOUR_WORKER_PROFILE}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}  # with room for the copy of the shards that training reads

# One token for all nodes. Make it with: mkdir -p ~/.ray && openssl rand -hex 32 > ~/.ray/auth_token
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
