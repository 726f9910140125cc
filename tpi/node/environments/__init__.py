"""A job's Python environment: making it, reusing what an earlier job installed, and recording what it has.

Every job has a whole environment of its own. `hooks` has its `pip install`, `uv sync` and their like call `commands`,
which describes each as an `install.Install`. `reuse` then looks in the node's `store` for the result of the same
install, and swaps a ready copy of that for the job's environment, or else installs and saves the result.
"""
