"""The `tpi` command: each module parses its commands' arguments, calls the library, and shows the result.

A command imports the library inside its own function, so that help, completion and the other commands of its module
do not wait for that. Types that are only named in annotations are imported under TYPE_CHECKING, for the same reason.
"""
