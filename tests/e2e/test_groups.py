"""A cluster of several kinds of worker."""

import pytest
from playwright.sync_api import expect

from tests.support import browser
from tests.support.client import gate, in_a_workspace, job_file, until
from tests.support.unattended import on

pytestmark = pytest.mark.in_order

SMALL = {"instance_type": "1xL40S"}
WHERE = "sh -c 'echo $(hostname) $SLURM_CPUS_ON_NODE'"


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    client = in_a_workspace(tmp_path_factory.mktemp("mix"))
    client.edit_stack("mix", instance_type="2xH100", groups={"small": SMALL})
    try:
        client("cluster", "create", "--name", "mix", "--no-input")
        yield client
    finally:
        client.clean_up()


def test_a_job_runs_in_the_group_of_its_type(owner, project):
    job = owner.push(project, ["echo $(hostname) $TPI_GPUS"], instance_type="1xL40S")
    assert owner("job", "listen", job).out == "mix-small-n0 1\n"
    assert [owner.info(job)[key] for key in ("cluster", "group")] == ["mix", "small"]
    refused = owner("job", "push", job_file(project, ["true"], nodes=2), status=2).err
    assert "Its groups: base (1 x 2xH100), small (1 x 1xL40S)." in refused


def test_srun_takes_a_partition_or_a_model_in_any_spelling_and_else_the_cheapest_node(owner):
    expected = {
        "--gpus=1": "mix-small-n0 16",
        "--partition=base --gpus=1": "mix-0 16",
        "--gres=gpu:H100:2": "mix-0 32",
        "--gpus-per-node=nvidia_h100:1 --constraint='L40s|H100'": "mix-0 16",
    }
    script = "; ".join(f"srun --quiet {options} {WHERE}" for options in expected)
    assert owner.ssh("mix", script).splitlines() == list(expected.values())


@pytest.mark.slow
def test_the_dashboard_shows_each_group_and_its_form_chooses_one(owner):
    with browser.chromium() as chromium, browser.dashboard(owner) as address, browser.visit(chromium, address) as page:
        page.goto("/clusters")
        expect(page.get_by_role("row", name="small 1xL40S 1 of 1 0 of 1")).to_be_visible()
        expect(page.get_by_role("row", name="mix-small-n0 small Idle")).to_be_visible()
        page.goto("/new")
        page.get_by_label("Commands").fill("hostname")
        page.locator(".q-select:visible", has_text="Group").click()
        page.get_by_role("option", name="small: 1 x 1xL40S").click()
        page.get_by_role("button", name="Review", exact=True).click()
        expect(page.locator(".code")).to_contain_text('group = "small"')
        page.get_by_role("button", name="Create job", exact=True).click()
        expect(page.get_by_role("log")).to_contain_text("mix-small-n0")
        expect(page.get_by_text("in group 'small'").first).to_be_visible()


@pytest.mark.slow
def test_a_job_waits_for_its_own_group_and_holds_up_no_other(owner, project):
    holder = owner.running(project, [gate("done")], group="small")
    waiter = owner.push(project, ["hostname"], group="small", priority=5)
    assert owner.output(project, ["hostname"], gpus=1) == "mix-0\n"
    assert "in group 'small', and the freest node has 0 GPUs" in " ".join(owner("job", "why", waiter).out.split())
    owner("job", "cancel", holder, "--wait")
    assert owner("job", "listen", waiter).out == "mix-small-n0\n"


@pytest.mark.slow
def test_a_new_group_takes_no_job_that_was_queued_and_goes_once_it_has_none(owner, project):
    running = owner.running(project, [gate("edited"), "echo went on"])
    earlier = owner.ssh("mix", "sbatch --parsable --hold --output=earlier --wrap=hostname")
    owner("cluster", "edit", "mix", "--group", "cpu=32xCPU")
    assert owner.ssh("mix", f"srun --quiet {WHERE}; srun --quiet --partition=cpu hostname").split() == [
        "mix-cpu-n0",
        "1",
        "mix-cpu-n0",
    ]
    owner.ssh("mix", f"scontrol release {earlier}")
    assert until(lambda: owner.ssh("mix", "cat earlier 2>/dev/null || true")) == "mix-small-n0"
    assert "1 of 1 x 32xCPU in service" in owner("doctor", status=None).out

    held = owner.ssh("mix", "sbatch --parsable --hold --partition=cpu --array=1-2 --job-name=queued --wrap=true")
    for flags in (["--remove-group", "cpu"], ["--group", "cpu=64xCPU"]):
        assert "1 unfinished job: queued" in owner("cluster", "edit", "mix", *flags, status=1).err
    owner.ssh("mix", f"scancel {held}")
    in_two = owner.ssh("mix", "sbatch --parsable --partition=small,cpu --gpus=1 --wrap='sleep 600'")
    until(lambda: owner.ssh("mix", f"squeue -h -j {in_two} -o %T") == "RUNNING")
    owner.edit_stack("mix", groups={"small": SMALL}, slurm={"SchedulerType": "sched/none"})
    assert "Slurm's controller did not come up" in owner.up("mix", status=1).text
    assert owner.ssh("mix", f"squeue -h -j {in_two} -o %T") == "RUNNING"
    owner.edit_stack("mix", groups={"small": SMALL, "cpu": {"instance_type": "32xCPU"}}, slurm=None)
    owner("cluster", "edit", "mix", "--remove-group", "cpu")
    assert owner("plan", "--drift").out == "No changes.\n"
    assert owner.ssh("mix", f"squeue -h -j {in_two} -o %T; scancel {in_two}") == "RUNNING"
    assert on(owner, "mix") == ["mix-0", "mix-jumphost", "mix-small-n0"]
    owner.ssh("mix", "touch edited")
    assert owner("job", "listen", running).out == "begun\nwent on\n"


@pytest.mark.slow
def test_one_group_sleeps_while_another_stays_on(owner, project):
    owner("cluster", "edit", "mix", "--group", "small", "--idle-stop", "6s")
    until(lambda: on(owner, "mix") == ["mix-0", "mix-jumphost"], 120)
    assert owner.json("cluster", "info", "mix")["status"] == "RUNNING"
    assert owner.output(project, ["echo $(hostname) $TPI_GPUS"], group="small") == "mix-small-n0 1\n"
    owner.engine("mix", "stop", "mix-0")
    assert "mix-0 is not running" in owner.json("cluster", "info", "mix")["reason"]
