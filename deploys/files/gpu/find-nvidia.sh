## NVIDIA's device files appear only once something asks for them.
nvidia-smi --list-gpus >/dev/null
## NVML and CUDA number GPUs by their PCI addresses, and the files' own numbers may be in another order.
devices=$(sed -n 's|^Device Minor:[[:space:]]*|/dev/nvidia|p' /proc/driver/nvidia/gpus/*/information 2>/dev/null) ||
  devices=
# shellcheck disable=SC2034 # For link-devices.sh.
[ -n "$devices" ] || devices=$(ls -v /dev/nvidia[0-9]*)
