import re

import pytest

from tpi.deploys import assets, claim


def test_values_are_filled_in_once_and_quoted_where_the_script_quotes_them():
    script = assets.shell("slurm/make-munge-key.sh", KEY="a b ${NODE}", NODE="x")
    assert script.startswith("new='a b ${NODE}'.x\n")


@pytest.mark.parametrize("values", [{"KEY": ""}, {"KEY": "", "NODE": "", "OTHER": ""}])
def test_a_missing_or_unknown_value_is_an_error(values):
    with pytest.raises(ValueError, match=r"takes \['KEY', 'NODE'\]"):
        assets.shell("slurm/make-munge-key.sh", **values)


def test_every_file_is_used_and_every_name_is_a_file():
    sources = "".join(path.read_text() for path in assets.FOLDER.parent.rglob("*.py"))
    paths = (path for path in assets.FOLDER.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc")
    files = {path.relative_to(assets.FOLDER).as_posix() for path in paths}
    assert {name for name in files if f'"{name}"' not in sources} == set()
    assert set(re.findall(r'assets\.(?:path|shell|script)\(\s*"([^"]+)"', sources)) - files <= {
        "providers/acme/agent.conf.j2"  # The example in `hooks`.
    }


def test_the_admins_account_is_made_by_the_text_that_machines_have_booted_with():
    assert claim.admin_account(["key a"]) == (
        "\nid tpi-admin >/dev/null 2>&1 || useradd --system --create-home --shell /bin/sh --password '*' tpi-admin\n"
        "echo 'tpi-admin ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/tpi-admin\n"
        "chmod 440 /etc/sudoers.d/tpi-admin\n"
        "install -d -m 755 /home/tpi-admin/.ssh\n"
        "printf %s 'key a\n' > /home/tpi-admin/.ssh/authorized_keys\n"
    )
