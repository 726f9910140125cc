"""Clusters that carry on with no client."""

from tests.support.client import job_file

SAVING = "trap 'echo saved > out; exit' TERM; echo begun; sleep 600 & wait"


def person(owner, name):
    """With no admin's key."""
    return owner.but(TPI_SSH_KEY=owner.home / name, TPI_USER=name)


def push(client, folder, commands, *arguments, **keys):
    """The client is killed as soon as it has printed the job's id."""
    process = client.start("job", "push", job_file(folder, commands, **keys), *arguments, "--listen")
    job = process.stdout.readline().decode().strip()
    process.kill()
    errors = process.communicate()[1]
    assert job, errors
    return job


def on(owner, cluster):
    return sorted(name for name, running in owner.machines(cluster).running().items() if running)
