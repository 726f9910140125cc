# The first process of the cluster's own network, mount, PID and UTS namespaces. When it ends, all in them does.
# Arguments: the folder of its programs, and a Python. It runs in the folder that has its settings.
set -eu
here=$(dirname "$0") ip=10.244.0.1
hostname machine
ip link set lo up
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip address add $ip/24 dev cni0
ip link set cni0 up
ip route add 10.96.0.0/12 dev cni0 # Services, and the address of a load balancer.

mkdir -p log lib var-log tmp sysctl driver
mount -t tmpfs tmpfs /run
mkdir /run/here /run/tools
mount --bind . /run/here
mount --bind "$1" /run/tools
cd /run/here
mount --bind lib /var/lib
mount --bind var-log /var/log
: > resolv.conf
mount --bind resolv.conf /etc/resolv.conf
export PATH=/run/tools/bin:/run/tools/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin KUBECONFIG=/run/here/super-admin.conf HOME=/run/here
start() { name=$1; shift; "$@" > "log/$name" 2>&1 & }

# The volumes go to /tmp, which has to be ours. Python may be in the host's, so it keeps that.
start devices unshare --mount sh -c 'touch apart; exec "$@"' sh "$2" "$here/devices.py" /run/here/driver
until [ -e apart ]; do sleep 0.05; done
mount --bind tmp /tmp
# The kubelet writes these for the whole host, so it gets copies.
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  cat /proc/sys/$key > "sysctl/${key##*/}"
  mount --bind "sysctl/${key##*/}" /proc/sys/$key
done
mount --make-rshared /

start containerd containerd --config containerd.toml
start etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
kubeadm init phase certs all --config kubeadm.json
kubeadm init phase kubeconfig all --config kubeadm.json --kubeconfig-dir .
start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $ip \
  --service-cluster-ip-range 10.96.0.0/16 --authorization-mode Node,RBAC \
  --client-ca-file pki/ca.crt --tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key \
  --kubelet-client-certificate pki/apiserver-kubelet-client.crt --kubelet-client-key pki/apiserver-kubelet-client.key \
  --kubelet-preferred-address-types InternalIP --service-account-key-file pki/sa.pub \
  --service-account-signing-key-file pki/sa.key --service-account-issuer https://kubernetes.default.svc
until kubectl get --raw /readyz > /dev/null 2>&1; do sleep 0.3; done
kubectl create clusterrolebinding kubelet-api --clusterrole system:kubelet-api-admin --user kube-apiserver-kubelet-client
start controllers kube-controller-manager --kubeconfig super-admin.conf --leader-elect=false --secure-port 0 \
  --root-ca-file pki/ca.crt --service-account-private-key-file pki/sa.key --flex-volume-plugin-dir /run/flex \
  --enable-hostpath-provisioner
start scheduler kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0
start dns coredns -conf Corefile
# With these zeros it leaves the host's connection tracking alone.
start proxy kube-proxy --kubeconfig super-admin.conf --cluster-cidr 10.244.0.0/24 --conntrack-max-per-core 0 \
  --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0
start kubelet kubelet --config kubelet.json --kubeconfig kubelet.conf --node-ip $ip \
  --node-labels nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3,example.com/pool=gpu
touch started
while :; do sleep 3600 & wait $!; done
