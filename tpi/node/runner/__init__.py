"""The runner: a coordinator, which Slurm starts for an attempt, and a worker on each of its nodes.

Start with `coordinator` and `worker`. They talk through a `channel`, in the messages of `tpi.formats.runner`.

Each worker runs one bash (`shell`, `script`) through a list of steps (`frameworks`, `launch_steps`). A step is one of
the job's commands, or a barrier at which the bash waits. One command is the launch: those before it prepare each
node, and those after it run on the first node alone.

Standard error is the attempt's `runner.log`. Tracebacks go there and not to the journal, since they may quote the job.
"""
