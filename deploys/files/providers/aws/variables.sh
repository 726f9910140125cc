offer AWS_DEFAULT_REGION "${REGION}"
offer NCCL_SOCKET_IFNAME ^lo,docker,veth
