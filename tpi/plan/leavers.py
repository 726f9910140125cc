"""What someone who loses an account, sudo or a bucket may keep of the keys to a cluster's buckets."""

from collections.abc import Iterator, Mapping

from tpi import text
from tpi.formats import storage_descriptor
from tpi.remote.keys import without_comment
from tpi.spec.cluster import ClusterSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.workspace.stacks import Stack


def keys_kept(old: Spec, new: Spec, specs: Mapping[str, Spec | None], state: Mapping[str, Stack]) -> Iterator[str]:
    """A sentence for each bucket whose key outlives this edit. A user's own keys end with their account."""
    if not isinstance(old, ClusterSpec) or not isinstance(new, ClusterSpec):
        return
    removed = sorted(old.users.keys() - new.users.keys())
    roots = [name for name, was in old.users.items() if was.sudo and not (name in new.users and new.users[name].sudo)]
    if {*map(without_comment, old.admins)} - {*map(without_comment, new.admins)}:
        roots.append("the admin whose key goes")
    for name in old.needs():
        if not isinstance(spec := specs.get(name), StorageSpec):
            continue
        is_given_to_users = not (old.attachments().get(name, True) or spec.read_only)
        # If it is detached or becomes read-only, all lose it.
        losing = list(old.users) if new.attachments().get(name, True) else removed
        seen_by = list(dict.fromkeys([*losing, *roots])) if is_given_to_users else roots
        if spec.backing == storage_descriptor.S3 and spec.s3 and not spec.s3.anonymous and seen_by:
            yield (
                f"{text.some(seen_by)} may have copied the key of '{name}', which tpi cannot change. "
                f"Make another at its server, run `tpi storage rekey {name}` with it, and revoke the old one"
            )
        elif spec.backing == storage_descriptor.SERVER and roots:
            yield (
                f"{text.some(roots)} could read all keys of '{name}' as root. "
                f"After this update, `tpi storage rekey {name}` ends them"
            )
        elif spec.backing == storage_descriptor.AWS_BUCKET and roots:
            yield f"{text.some(roots)} could read the nodes' keys to '{name}' as root. A copy lasts up to six hours"
        if removed and name in old.attachments() and name in state and _had_a_shared_key(state[name]):
            yield (
                f"if '{name}' still has the key that all users shared under an earlier tpi, this ends it, and its "
                "server restarts. But until each node has been updated, and then idle once, that key goes on working, "
                "and the update warns of it"
            )


def _had_a_shared_key(stack: Stack) -> bool:
    storage = stack.storage()
    return bool(storage and storage.backing == storage_descriptor.SERVER and not storage.site.get("accounts"))
