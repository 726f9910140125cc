"""Shell that shows what a process may use of a node."""


def open_gpus(device="/dev/tpi-placeholder-gpu", count=2):
    """Prints the indexes of the GPUs that the kernel lets it open, and the numbers by which CUDA would know them."""
    is_denied = f"(cat {device}$n 2>&1 || :) | grep -q 'not permitted'"  # A pushed job's shell has pipefail.
    may_open = f"for n in $(seq 0 {count - 1}); do {is_denied} || printf $n; done"
    return f'echo "<$({may_open})> [$CUDA_VISIBLE_DEVICES]"'
