"""Explaining a job. `explanation` puts together what the other modules find.

`queue` and `last_good` need the cluster. The rest is given its evidence, and so also runs on a client.
"""
