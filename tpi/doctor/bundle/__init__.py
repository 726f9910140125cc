"""`tpi doctor --bundle`: an archive of findings, versions and logs, to attach to a bug report.

It must hold no secret. So each module here names what it takes, and leaves out all else, and `archive` then passes
every file through `redaction`. It must also work when things are broken, so what fails becomes a note.
"""
