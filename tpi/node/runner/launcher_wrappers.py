"""Wrappers that tell `accelerate launch` and `deepspeed` of the job's nodes. Only flags can, unlike with torchrun.

The job's own flags come after these, and so win.
"""

import shlex
from pathlib import Path

from tpi.node.runner.frameworks import Place

# Without its own folder on PATH, a wrapper finds the real program.
_HEAD = """\
#!/bin/sh
rest=$PATH: PATH=
while [ -n "$rest" ]; do
  [ "${rest%%:*}" = "${0%/*}" ] || PATH=${PATH:+$PATH:}${rest%%:*}
  rest=${rest#*:}
done
"""
# Left to count devices, accelerate starts one process on a node with one GPU or none, and that joins no other.
_ACCELERATE = """\
[ "$1" = launch ] || exec accelerate "$@"
shift
mode={mode}
for word; do
  case $word in --cpu|--tpu|--use[_-]*|--config[_-]file*|--num[_-]processes*) mode=;; esac
done
[ ! -e "${{HF_HOME:-${{XDG_CACHE_HOME:-$HOME/.cache}}/huggingface}}/accelerate/default_config.yaml" ] || mode=
{local_rank}exec accelerate launch $mode {flags} "$@"
"""


def install(folder: Path, place: Place, per_node: int, gpus: list[int]) -> str:
    """Write the wrappers, and give the bash that puts them first, even in a script that activates an environment."""
    folder.mkdir()
    wrappers = {"accelerate": _accelerate(place, per_node)}
    if len(place.nodes) > 1:
        slots = gpus[:per_node] if len(gpus) >= per_node else list(range(per_node))
        wrappers["deepspeed"] = _deepspeed(place, slots, folder / "hosts")
    lines = [f"PATH={shlex.quote(str(folder))}:$PATH"]
    for name, body in wrappers.items():
        (folder / name).write_text(_HEAD + body)
        (folder / name).chmod(0o755)
        lines.append(f'{name}() {{ {shlex.quote(str(folder / name))} "$@"; }}; export -f {name}')
    return "\n".join(lines) + "\n"


def remove(folder: Path) -> str:
    """The bash that undoes `install`."""
    return f"unset -f accelerate deepspeed; PATH=${{PATH//{shlex.quote(f'{folder}:')}}}\n"


def _accelerate(place: Place, per_node: int) -> str:
    nodes = len(place.nodes)
    flags = [f"--num_processes={nodes * per_node}", f"--num_machines={nodes}", f"--machine_rank={place.rank}"]
    flags += [f"--main_process_ip={place.nodes[0]}", f"--main_process_port={place.port}"]
    if nodes > 1:
        flags.append("--deepspeed_multinode_launcher=standard")
    return _ACCELERATE.format(
        mode="--multi_gpu" if nodes * per_node > 1 else "",
        local_rank="LOCAL_RANK=0 " if nodes > 1 else "",
        flags=shlex.join(flags),
    )


def _deepspeed(place: Place, slots: list[int], hosts: Path) -> str:
    """It takes a slot's number for that of a GPU, whichever ones the job was given."""
    hosts.write_text("".join(f"{node} slots={max(slots) + 1}\n" for node in place.nodes))
    flags = [f"--hostfile={hosts}", "--no_ssh", f"--node_rank={place.rank}"]
    flags += [f"--master_addr={place.nodes[0]}", f"--master_port={place.port}"]
    if slots != list(range(len(slots))):
        flags.append("--include=" + "@".join(f"{node}:{','.join(map(str, slots))}" for node in place.nodes))
    return f'exec deepspeed {shlex.join(flags)} "$@"\n'
