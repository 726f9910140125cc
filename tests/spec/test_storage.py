import re

import pytest

from tpi.errors import BadInput, TpiError
from tpi.formats.storage_descriptor import Storage
from tpi.spec.reading import validate
from tpi.spec.storage import StorageSpec


@pytest.mark.parametrize(("size", "gb"), [(500, 500), ("500", 500), ("500GB", 500), ("2 TB", 2048), ("1.5Ti", 1536)])
def test_sizes_as_people_write_them(size, gb):
    assert validate(StorageSpec, {"type": "Shared", "size_gb": size}, "file").size_gb == gb


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "a shared volume needs a size"),
        ({"size": 5}, "Did you mean 'size_gb'?"),
        ({"size_gb": 0}, "expected a size"),
        ({"size_gb": True}, "expected a size"),
        ({"size_gb": 1, "deletion_protection": "of"}, "expected true or false"),
        ({"size_gb": 1, "deletion_protection": None}, "expected true or false"),
        ({"size_gb": 1, "deletion-protection": True}, "Did you mean 'deletion_protection'?"),
        ({"size_gb": 1, "s3": {"bucket": "b1"}}, "`s3` needs `type: object`"),
        ({"size_gb": 1, "provider": "ssh"}, "exactly one of: ssh, nfs"),
        ({"type": "object", "s3": {"bucket": "s3://b"}}, "without s3://"),
        ({"type": "object", "s3": {"endpoint": "https://key:secret@host"}}, "= (not shown): expected a URL"),
        ({"provider": "ssh", "nfs": {"server": "a", "path": "/x; reboot"}}, "expected an absolute path"),
    ],
)
def test_a_wrong_table_is_refused(table, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        validate(StorageSpec, table, "file")


def test_a_descriptor_of_format_1_opens_and_a_later_one_is_refused():
    stored = {"id": "d", "uuid": "u", "provider": "ssh", "type": "shared", "backing": "filer", "format": 1, "new": 1}
    assert Storage.from_json(stored).path == "/mnt/shared-d"
    with pytest.raises(TpiError, match="later tpi"):
        Storage.from_json(stored | {"format": 2})


def test_two_leading_slashes_are_one():
    table = {"provider": "ssh", "size_gb": 1, "ssh": {"host": "a", "clients": "b", "path": "//var/lib/tpi/x"}}
    assert validate(StorageSpec, table, "file").ssh.path == "/var/lib/tpi/x"
