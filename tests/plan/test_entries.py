"""Stacks whose files are wrong or have gone."""


def test_a_file_that_was_wrong_already_is_still_refused(train):
    train.edit_stack("train", nodez=3)
    train.commit()
    assert "Did you mean 'nodes'?" in train.entry(status=1)["refused"][0]
    train.edit_stack("train", name="x")
    assert train.tpi("plan", "--base", "HEAD", "--detailed-exitcode", status=4).endswith("1 stack refused.\n")


def test_a_renamed_file_says_what_cannot_be_known_and_storage_in_use_cannot_go(train):
    train.edit_stack("data", "tpi:storage", size_gb=1)
    train.edit_stack("dev", instance_type="1xH100", storage="data")
    train.commit()
    (train.cwd / "stacks/Pulumi.data.yaml").rename(train.cwd / "stacks/Pulumi.sets.yaml")
    data, dev, sets = train.plan(status=1)["stacks"]
    assert (data["summary"], dev["status"], sets["change"]) == ("its file is renamed to sets", "REFUSED", "create")
    assert "run `tpi storage destroy data`" in data["unknown"][0]
