# xf2t on AWS: a CPU head, and GPU workers that scale from zero. docs/operations.md has the steps.
# Deploy infra/aws.yaml first, then replace ACCOUNT and SECURITY_GROUP with its outputs.
cluster_name: xf2t
max_workers: 4
idle_timeout_minutes: 5

# `ray up` copies your ~/.ray/auth_token to the nodes over SSH, and makes one if you have none.
auth_mode: token
auth:
  ssh_user: ubuntu

provider:
  type: aws
  region: ap-south-1
  # A stopped node would keep its disk, with the token on it, and be billed for it.
  cache_stopped_nodes: false

docker:
  image: ACCOUNT.dkr.ecr.ap-south-1.amazonaws.com/xf2t:latest
  container_name: xf2t
  run_options: [--ulimit nofile=65536:65536, --env AWS_DEFAULT_REGION=ap-south-1]
  worker_run_options: [--gpus all]

initialization_commands:
  - >-
    aws ecr get-login-password --region ap-south-1
    | docker login --username AWS --password-stdin ACCOUNT.dkr.ecr.ap-south-1.amazonaws.com

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &node
      InstanceType: m7i.2xlarge
      # Ray's default image is Ubuntu 18.04, with a driver too old for this PyTorch.
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # Without an id Ray makes a group that is open to SSH from anywhere, whatever provider.security_group says.
      SecurityGroupIds: [SECURITY_GROUP]
      # Without a profile Ray gives the head all of S3 and EC2, and the workers nothing.
      IamInstanceProfile: {Name: xf2t-head}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}

  # A reclaimed node costs the shard that it was writing, or the steps since the last checkpoint.
  gpu_spot:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      <<: &worker
        <<: *node
        InstanceType: g6.2xlarge
        IamInstanceProfile: {Name: xf2t-worker}
      InstanceMarketOptions: {MarketType: spot}

  # For a long training run, or when spot is scarce: swap the two max_workers.
  gpu_on_demand:
    min_workers: 0
    max_workers: 0
    resources: {}
    node_config: *worker

# The image has everything. Ray's defaults would install packages at each start.
setup_commands: []
head_setup_commands: []

# XF2T_NODES tells jobs what the autoscaler may start, so keep it in step with the node types.
# The dashboard is reached through `ray dashboard`, an SSH tunnel. Ray's default is every interface.
head_start_ray_commands:
  - ray stop
  - >-
    XF2T_NODES='[{count: 1, cpus: 8, memory_gb: 32}, {count: 4, cpus: 8, gpus: 1, memory_gb: 32}]'
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
