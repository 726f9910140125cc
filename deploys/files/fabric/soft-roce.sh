modprobe rdma_rxe
[ -e /sys/class/infiniband/rxe0 ] || rdma link add rxe0 type rxe netdev "${INTERFACE}"
