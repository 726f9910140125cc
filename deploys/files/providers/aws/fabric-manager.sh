systemctl start nvidia-fabricmanager || { echo "Fabric Manager does not run, so CUDA cannot start." >&2; exit 1; }
