# 32 GPUs with EFA, a volume and a bucket. Put in your own keys and addresses, and bring up the storage first.
config:
  tpi:cluster:
    provider: aws
    instance_type: 8xH200
    nodes: 4
    storage: [datasets, models]
    deletion_protection: true
    idle_stop: 30m
    admins: ["YOUR PUBLIC KEY"]
    users:
      ada: {keys: ["YOUR PUBLIC KEY"]}
    aws:
      region: us-east-1
      ssh_from: [203.0.113.0/24]
      tags: {team: research}
