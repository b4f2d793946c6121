# An autoscaling Ray cluster on AWS: a CPU head, on-demand GPU trainers and spot GPU simulators.
# docs/cluster.md explains it. Replace every REPLACE, then from the root of the checkout:
#
#   aws iam create-service-linked-role --aws-service-name spot.amazonaws.com  # once an account
#   ray up cluster.yaml
#   ray dashboard cluster.yaml      # an SSH tunnel to http://127.0.0.1:8265
#   sbridge submit jobs/images-256.yaml --address http://127.0.0.1:8265 --wait
#
# Nothing faces the internet: nodes have private addresses, so `ray up` runs inside the VPC or
# over a VPN. The security group is yours because the one Ray makes opens SSH to the world.
# It must allow all traffic among its own members, and SSH from where you run `ray up`.
cluster_name: sbridge
auth_mode: token
max_workers: 66
upscaling_speed: 8.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No CPUs on offer: the head runs the driver and no actor.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      <<: &every_node
        ImageId: ami-REPLACE  # Ubuntu 26.04, whose Python is 3.14, with NVIDIA's driver
        SubnetIds: [subnet-REPLACE]  # private, with a NAT gateway for pip and an S3 endpoint
        SecurityGroupIds: [sg-REPLACE]
        # The role reads and writes the bucket, so no key is stored anywhere. The head's must also
        # allow ec2:RunInstances, ec2:TerminateInstances, ec2:CreateTags, ec2:Describe*, and
        # iam:PassRole on the workers' role.
        IamInstanceProfile: {Name: REPLACE}
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}

  trainer:
    min_workers: 0
    max_workers: 2
    # Four 24 GB cards on one node, because ranks sum their gradients every step. An actor takes
    # one unit of its role's resource, where the cluster declares any.
    resources: {CPU: 48, GPU: 4, sbridge_trainer: 4}
    node_config:
      InstanceType: g6.12xlarge
      <<: *every_node

  simulator:
    min_workers: 0
    max_workers: 64
    resources: {CPU: 8, GPU: 1, sbridge_simulator: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      <<: *every_node

# The nodes need sbridge's dependencies. Each job brings the package itself.
file_mounts:
  ~/sbridge/pyproject.toml: pyproject.toml
  ~/sbridge/README.md: README.md
  ~/sbridge/pipeline: pipeline
rsync_exclude: ["**/__pycache__", "**/*.egg-info"]

setup_commands:
  # torch.compile needs a compiler and Python's headers.
  - sudo apt-get update -q && sudo apt-get install -qy python3-venv python3-dev build-essential
  - test -d ~/venv || python3 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH" AWS_REGION=us-west-2 RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc
  # Nodes that start days apart must get the same Ray and torch.
  - ~/venv/bin/pip install ~/sbridge boto3 'ray[default]==2.61.0' torch==2.13.0
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
