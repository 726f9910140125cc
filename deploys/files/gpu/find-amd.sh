## AMD's device files are numbered among other render nodes.
# shellcheck disable=SC2012,SC2034 # `ls` sorts by number, for link-devices.sh.
devices=$(ls -v /sys/bus/pci/drivers/amdgpu/*/drm | sed -n 's|^renderD|/dev/dri/&|p')
