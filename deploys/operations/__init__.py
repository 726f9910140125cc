"""tpi's own pyinfra operations. Each says why no stock one will do.

Each asks one `Check`, and yields a `commands.Repair` if the answer is no. So it takes one round trip when there is
nothing to do, can be recorded for a worker that sleeps, and says in a report of drift what is wrong.
"""
