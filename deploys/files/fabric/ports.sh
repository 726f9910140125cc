## Worked out as each job starts, so that a port that is down is left out. InfiniBand goes before RoCE, and
## real RoCE before the kernel's software kind, which NCCL cannot use. NCCL chooses a RoCE port's GID itself.
## `choose` offers a variable, unless the stack sets it.
choose() { case " ${OWN_VARIABLES} " in *" $1 "*) ;; *) offer "$@";; esac; }
# shellcheck disable=SC1007 # All three are empty.
infiniband= roce= soft=
for port in /sys/class/infiniband/*/ports/*; do
  # shellcheck disable=SC2015 # Either may fail.
  read -r state 2>/dev/null < "$port/state" && read -r layer < "$port/link_layer" || continue
  [ "$state" = "4: ACTIVE" ] || continue
  device=${port%/ports/*}; name=${device##*/}:${port##*/}
  case "$layer $name" in
    InfiniBand*) infiniband=$infiniband,$name;;
    *\ rxe*|*\ siw*) soft=$soft,$name;;
    *) roce=$roce,$name;;
  esac
done
real=${infiniband:-$roce}
if [ -n "$real" ]; then choose NCCL_IB_HCA "=${real#,}"; else choose NCCL_IB_DISABLE 1; fi
ports=${real:-$soft}
[ -z "$ports" ] || choose UCX_NET_DEVICES "${ports#,}"
