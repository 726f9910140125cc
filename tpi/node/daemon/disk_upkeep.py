"""Having each user's folders on this node's disk looked after, as that user, when a job asks and each hour."""

import os
import pwd
import time

from tpi.files import remove_tree
from tpi.formats import job_verbs
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Empty
from tpi.node.hardware import local_disk
from tpi.node.jobs import maintenance

_EVERY = 3600
_AFTER_A_FAILURE = 60


class Upkeep:
    def __init__(self) -> None:
        self._due = time.monotonic() + _EVERY
        self._failed: dict[int, float] = {}

    def attend(self, _: Descriptor) -> None:
        if is_due := time.monotonic() >= self._due:
            self._due = time.monotonic() + _EVERY
        for folder in local_disk.local().glob(f"{local_disk.ENVIRONMENTS}-*"):
            uid = folder.lstat().st_uid
            is_wanted = os.path.lexists(folder / local_disk.WANTED) and time.monotonic() >= self._failed.get(uid, 0)
            if not uid or folder.name != f"{local_disk.ENVIRONMENTS}-{uid}" or not (is_due or is_wanted):
                continue
            try:
                user = pwd.getpwuid(uid).pw_name
            except KeyError:  # They have left.
                remove_tree(folder)
                continue
            if maintenance.ask_as(user, job_verbs.UPKEEP, Empty()) is None:
                self._failed[uid] = time.monotonic() + _AFTER_A_FAILURE
