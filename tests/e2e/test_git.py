from tests.support.client import git, job_file, write_files


def test_a_worktree_has_git_in_the_job_and_its_commit_in_the_record(tpi, project, tmp_path):
    main, tree = write_files(tmp_path / "main", {"a.py": "1"}), project / "tree"
    job_file(main, ["git describe --tags --dirty", "echo $TPI_GIT_COMMIT | tee out"], gpus=0, outputs=["**"])
    for command in ("init", "add .", "commit -m one", "tag v1.2.3"):
        git(main, *command.split())
    git(main, "worktree", "add", tree, "-b", "experiment")
    commit = git(tree, "rev-parse", "HEAD").strip()

    job, *log = tpi("job", "push", tree / "job.toml", "--listen").out.split()
    assert log == ["v1.2.3", commit]
    assert f"{commit[:12]} on experiment, clean\n" in tpi("job", "info", job).out

    (tree / "a.py").write_text("2")
    sweep = tpi.push(tree, ["true"], gpus=0, sweep={"A": ["1"]})
    (again,) = tpi.info(tpi.json("job", "rerun", sweep)["id"])["jobs"]
    assert again["origin"] == {
        "project": tpi.info(job)["origin"]["project"],
        "git": {"commit": commit, "branch": "experiment", "dirty": True},
    }
    assert tpi("job", "diff", job, sweep).out.startswith("git dirty: false -> true\n")
    pulled = tpi.json("job", "pull", job, "--all", "--to", tmp_path / "pulled")
    assert sorted(pulled["files"]) == ["a.py", "job.toml", "out"]
