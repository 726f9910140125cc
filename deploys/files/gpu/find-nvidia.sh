## NVIDIA's device files appear only once something asks for them.
nvidia-smi --list-gpus >/dev/null
# shellcheck disable=SC2034 # For link-devices.sh.
devices=$(ls -v /dev/nvidia[0-9]*)
