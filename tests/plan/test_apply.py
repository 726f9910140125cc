"""`tpi apply` up to the engine. tests/e2e/test_review.py has the rest."""

import pytest

from tpi.clusters import orphans
from tpi.errors import TpiError, Unreachable
from tpi.lifecycle import updates
from tpi.plan.apply import apply
from tpi.workspace.folder import Workspace


@pytest.fixture
def applying(repo, monkeypatch):
    """Applies a new cluster, whose provider gives `answer` about its name. Gives all that then happens."""
    repo.edit_stack("dev", instance_type="1xH100")
    events = []

    def run(answer):
        def look(workspace, name, spec):
            events.append(f"look for {name}")
            if isinstance(answer, Exception):
                raise answer
            return answer

        monkeypatch.setattr(orphans, "require_none", look)
        monkeypatch.setattr(updates, "up", lambda workspace, name, say, variables: events.append(variables))
        try:
            apply(Workspace(repo.cwd), (), events.append, lambda line: None)
        except TpiError as error:
            events.append(str(error))
        return events

    return run


def test_namesakes_are_looked_for_once_and_named_in_the_question(applying):
    assert applying(["Another is up."]) == ["look for dev", "Another is up.\nApply this?", {orphans.SAME_NAME: "dev"}]


def test_a_stack_that_is_up_already_is_refused(applying):
    assert applying(orphans.AlreadyUp("It is up.")) == ["look for dev", "Nothing was applied."]


def test_nothing_is_made_while_its_provider_cannot_be_asked(applying):
    assert applying(Unreachable("No answer.")) == ["look for dev", "No answer."]
