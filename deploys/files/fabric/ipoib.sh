modprobe ib_ipoib
interface=$(grep -lx 32 /sys/class/net/*/type | head -n 1 | cut -d/ -f5)
[ -n "$interface" ] || { echo "fabric.ipoib: this node has no InfiniBand interface." >&2; exit 1; }
ip address replace "${ADDRESS}" dev "$interface"
ip link set "$interface" up
