"""A node's operating system: its accounts, logins, processes and firewall."""
