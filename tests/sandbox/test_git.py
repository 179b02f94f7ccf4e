"""Everyday git in each kind of sandbox: in a clone, a subfolder, a linked worktree, a submodule."""

import subprocess

import pytest
from support.cells import ScriptedUser, run
from support.folders import write
from support.model_server import cell

IDENTITY = "[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n"
LOCAL_SUBMODULES = '[protocol "file"]\nallow = always\n'
DAY_OF_WORK = """
    echo one > new.txt; git add -A; git commit -qm one
    git switch -qc topic; echo two >> new.txt; echo 2 > "$(git rev-parse --show-toplevel)/far.txt"
    git add -A; git commit -qm two
    git switch -q -; git merge -q --no-edit --no-ff topic
    echo three >> new.txt; git stash -q; git stash pop -q; git commit -qam three
    git remote add backup {remote}; git branch -m renamed; git push -qu backup renamed
    git config pull.rebase true; git pull -q; git gc -q
    git status -sb"""


def outside(script, cwd="."):
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def inside(agent, script):
    return run(agent, f"import subprocess; _ = subprocess.run(['bash', '-ec', {script!r}])")


@pytest.fixture(autouse=True)
def user_home(tmp_path, isolated):
    (tmp_path / "user/.gitconfig").write_text(IDENTITY + LOCAL_SUBMODULES)
    return tmp_path / "user"


@pytest.fixture
def clone(workspace):
    write(workspace, {"src/app.py": "1\n", "README": "read me\n"})
    outside("git init -q; git add -A; git commit -qm start")
    return workspace


@pytest.fixture
def hooked(clone):
    """The branch `other` has another hook, a changed README, and no .envrc."""
    write(clone, {".husky/pre-commit": "old\n", ".envrc": "old\n"})
    outside("""git add -A; git commit -qm hooks; git switch -qc other; git rm -q .envrc
        echo new > .husky/pre-commit; echo new > README; git commit -qam other; git switch -q -""")
    return clone


@pytest.mark.parametrize("place", ["clone", "subfolder", "worktree", "submodule"])
def test_a_day_of_work(start, clone, tmp_path, place):
    outside("git init -q --bare ../remote.git")
    folder = {"clone": clone, "subfolder": clone / "src"}.get(place, tmp_path / "linked")
    if place == "worktree":
        outside("git worktree add -q ../linked")
    if place == "submodule":
        outside(f"git init -q ../super; git -C ../super submodule add -q {clone} part")
        folder = tmp_path / "super/part"
    user = ScriptedUser()
    agent = start(workspace=folder, user=user, allow_write=[tmp_path / "remote.git"])
    result = inside(agent, DAY_OF_WORK.format(remote=tmp_path / "remote.git"))
    assert result.text() == "## renamed...backup/renamed"
    assert outside("git log -1 --format='%s %an' renamed", tmp_path / "remote.git") == "three Ada\n"
    assert not user.questions


def test_repositories_worktrees_and_submodules_can_be_made_and_removed(start, clone):
    script = """git clone -q . copy; git -C copy remote rename origin upstream
        git worktree add -q tree; git -C tree commit -qm x --allow-empty
        git submodule add -q "$PWD/copy" lib; git commit -qm lib"""
    agent = start()
    assert inside(agent, script).text() == "(no output)"
    script = """git submodule deinit -q lib; git submodule update -q --init; git init -q
        git worktree remove tree; git mv lib moved; git -C moved log -1 --format=%s"""
    result = inside(agent, script)
    assert result.output == "start\n"
    assert not any("taken back" in note or "may not" in note for note in result.notes)


@pytest.mark.parametrize("how", ["default place", "setting", "include", "conditional include"])
def test_the_users_ignore_list_holds(start, clone, user_home, how):
    setting = "[core]\nexcludesFile = ~/lists/mine\n"
    added = {
        "setting": setting,
        "include": "[include]\npath = more\n",
        "conditional include": f'[includeIf "gitdir:{clone}/"]\npath = more\n',
    }
    listing = "lists/mine" if how in added else ".config/git/ignore"
    write(
        user_home, {listing: ".env", "more": setting, ".gitconfig": IDENTITY + added.get(how, "")}
    )
    write(clone, {".env": "A=1", "notes": ""})
    agent = start()
    assert inside(agent, "git add -An").output == "add 'notes'\n"
    write(user_home, {listing: ".env\nnotes\n"})
    assert inside(agent, "git add -An").output == ""


def test_settings_that_results_depend_on_arrive_and_no_others(start, user_home):
    shared = "[core]\nautocrlf = input\n[pull]\nrebase\n[alias]\nst = status -s\n"
    private = """[core]\npager = hidden\n[alias]\nx = !hidden\n[http]\nextraHeader = hidden
        [credential]\nhelper = hidden\n[url "https://hidden@example.com"]\ninsteadOf = a\n"""
    write(user_home, {".gitconfig": IDENTITY + shared + private})
    write(user_home, {".config/git/attributes": "*.bin -text"})
    script = "git init -q; git branch --show-current; git check-attr text a.bin; git config -l"
    output = inside(start(), script).output
    assert output.startswith("main\na.bin: text: unset\n")
    assert {"core.autocrlf=input", "pull.rebase=true", "alias.st=status -s"} < {*output.split("\n")}
    assert "hidden" not in output


def test_a_repository_cannot_name_another_file_as_its_ignore_list(start, clone, user_home):
    write(user_home, {"diary": "private"})
    outside(f"git config core.excludesFile {user_home}/diary")
    assert "private" not in inside(start(), "cat $(git config --global core.excludesFile)").output


def test_a_git_file_gives_no_repository_that_does_not_point_back(start, clone, tmp_path):
    outside("git worktree add -q ../linked")
    for name, target in (("a", ".git"), ("b", ".git/worktrees/linked")):
        write(tmp_path / name, {".git": f"gitdir: {clone}/{target}\n"})
        assert run(start(workspace=tmp_path / name), f"open('{clone}/.git/HEAD')").status == "error"


def test_git_does_not_prune_the_worktrees_that_code_cannot_read(start, clone, tmp_path):
    outside("git worktree add -q ../one; git worktree add -q ../two")
    for folder in (clone, tmp_path / "one"):
        agent = start(workspace=folder)
        assert inside(agent, "git worktree prune -v").output == ""
        assert run(agent, f"open('{tmp_path}/two/README')").status == "error"


def test_ctrl_c_at_the_question_refuses_the_change(start, hooked):
    def press_ctrl_c(_question):
        raise KeyboardInterrupt

    user = ScriptedUser()
    user.ask = press_ctrl_c
    agent = start(user=user)
    assert list(agent.eval("kept = 1; open('.envrc', 'w')"))[-1].outcome == "interrupted"
    assert run(agent, "kept, open('.envrc').read()").value == r"(1, 'old\n')"


def test_a_models_job_in_a_subfolder_of_a_worktree(start, hooked, server, tmp_path, user_home):
    outside("git worktree add -q ../linked")
    write(user_home, {".config/git/ignore": ".env\n"})
    write(tmp_path / "linked", {".env": "A=1"})
    commands = [
        "git merge other",
        "sed -i s/1/2/ app.py && echo note > ../NOTES && git add -A :/ && git commit -m edit",
        "git remote add origin https://example.com/a.git",
    ]
    cells = (cell(f"import subprocess; subprocess.run({it!r}, shell=True)") for it in commands)
    server.add(*cells, "Done.")
    agent = start(workspace=tmp_path / "linked/src", user=ScriptedUser("yes"), **server.options)
    assert list(agent.turn("merge, edit and commit"))[-2].text() == (
        "Changed ../.envrc (deleted) -1, ../.husky/pre-commit +1 -1, ../NOTES (new) +1, "
        "../README +1 -1, app.py +1 -1"
    )
    state = outside("cd ../linked; git status -s; git remote; git show --name-only --format=")
    assert state == "origin\nNOTES\nsrc/app.py\n"


def test_a_ceiling_keeps_code_in_its_subfolder(start, clone, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(clone))
    assert run(start(workspace=clone / "src"), "open('../README')").status == "error"


def test_a_repository_of_the_whole_home_is_not_given(start, user_home):
    write(user_home, {"project/a": ""})
    outside("git init -q", user_home)
    agent = start(workspace=user_home / "project")
    assert run(agent, f"open('{user_home}/.git/HEAD')").status == "error"


def test_code_cannot_delete_its_way_into_a_larger_repository(start, clone):
    outside("git init -q src")
    inside(start(workspace=clone / "src"), "rm -rf .git")
    assert run(start(workspace=clone / "src"), "open('../README')").status == "error"


def test_undo_in_a_subfolder_covers_the_repository(start, clone):
    agent = start(workspace=clone / "src")
    inside(agent, "echo changed | tee app.py ../README; git commit -qam change")
    agent.undo()
    assert outside("git status -s; git log --format=%s; cat README") == "start\nread me\n"


def test_a_turn_from_before_the_repository_can_be_undone(start, workspace):
    write(workspace, {"src/a": "old"})
    with start(workspace=workspace / "src") as agent:
        inside(agent, "echo new > a")
    outside("git init -q")
    start(workspace=workspace / "src", resume=True).undo()
    assert (workspace / "src/a").read_text() == "old"


def test_in_a_repository_too_large_to_undo_code_changes_only_the_workspace(start, clone):
    (clone / "large").write_bytes(bytes(2**21))
    agent = start(workspace=clone / "src", checkpoint_mb=1)
    result = inside(agent, "echo 2 > app.py; git status -s .; echo 2 > ../README")
    assert result.output.startswith(" M app.py\n")
    assert f"--allow-write {clone}" in result.text()
    assert (clone / "README").read_text() == "read me\n"
    agent.undo()
    assert (clone / "src/app.py").read_text() == "1\n"


@pytest.mark.parametrize("answer", ["yes", "no", None])
def test_a_setting_that_runs_a_program_waits_for_a_yes(start, clone, answer):
    user = ScriptedUser(answer)
    result = inside(start(user=user), "git config core.pager run-me; git config core.pager")
    (question,) = user.questions
    assert "pager = run-me" in question.detail
    assert (
        ("run-me" in outside("git config -l")) == (result.output == "run-me\n") == (answer == "yes")
    )
    assert ("--allow-write .git/config" in result.text()) == (answer is None)
    assert not (clone / ".git/config.lock").exists()


def test_the_hooks_of_a_linked_worktree_are_protected(start, clone, tmp_path):
    outside("git worktree add -q ../linked")
    agent = start(workspace=tmp_path / "linked")
    for path in (
        ".git",
        f"{clone}/.git/hooks/pre-push",
        f"{clone}/.git/worktrees/linked/commondir",
    ):
        assert "PermissionError" in run(agent, f"open({path!r}, 'w')").error


def test_with_a_yes_a_switch_changes_hooks_too(start, hooked):
    user = ScriptedUser("yes")
    assert inside(start(user=user), "git switch -q other; git status -s").output == ""
    assert [question.detail for question in user.questions] == ["git switch -q other"]
    assert (hooked / ".husky/pre-commit").read_text() == "new\n"


@pytest.mark.parametrize("command", ["switch -q other", "merge -q other", "rebase -q other"])
def test_with_no_yes_git_finishes_and_the_hook_stays(start, hooked, command):
    result = inside(start(), f"git {command}; git log -1 --format=%s; cat README")
    assert result.output == "other\nnew\n"
    assert "--allow-write .husky" in result.text()
    assert (hooked / ".husky/pre-commit").read_text() == "old\n"
    assert (hooked / ".husky/pre-commit.new.refused").read_text() == "new\n"


def test_git_cannot_write_other_things_into_a_hook(start, hooked):
    script = "git log --output=.husky/pre-commit || cat .husky/pre-commit"
    assert inside(start(), script).output.endswith("not permitted\nold\n")


def test_git_may_bring_back_what_the_user_had(start, hooked):
    write(hooked, {".envrc": "edited\n", "README": "edited\n"})
    agent = start()
    assert inside(agent, "git stash -q; git stash pop -q").text() == "(no output)"
    assert outside("git status -s; cat .envrc") == " M .envrc\n M README\nedited\n"
    outside("git commit -qam edit; git switch -qc bare; git rm -q .envrc; git commit -qm x")
    outside("git switch -q -")
    inside(agent, "git switch -q bare")
    inside(agent, "git switch -q -")
    assert outside("git status -s; cat .envrc") == "edited\n"


def test_the_question_can_be_lifted_while_the_agent_runs(start, hooked):
    agent = start()
    assert "until you leave" in agent.session.allowed_paths.allow(hooked / ".envrc", write=True)
    assert inside(agent, "echo new > .envrc; cat .envrc").text() == "new"


def test_naming_a_protected_path_lifts_the_question(start, hooked):
    agent = start(allow_write=[".husky", ".venv"])
    result = inside(agent, "git switch -q other; git status -s; mkdir .venv; touch .venv/x")
    assert result.output == ""
    assert outside("git status -s") == "?? .venv/\n"


@pytest.mark.parametrize(
    "commands",
    [
        ["git remote set-url origin https://example.org/b"],
        ["git remote set-url --push origin https://example.org/b"],
        ["git remote remove origin", "git remote add origin https://example.org/b"],
    ],
)
def test_the_users_remote_gets_another_address_only_with_a_yes(start, clone, commands):
    outside("git remote add origin https://example.com/a.git")
    agent = start(user=(user := ScriptedUser("no", "yes")))
    results = [inside(agent, command) for command in commands]
    assert "may not change a remote's address" in results[-1].text()
    assert "example.org" not in outside("git remote -v")
    assert inside(agent, commands[-1]).text() == "(no output)"
    assert outside("git remote get-url --push origin") == "https://example.org/b\n"
    assert len(user.questions) == 2


def test_a_log_in_and_codes_own_remote_need_no_yes(start, clone):
    outside("git remote add origin https://example.com/a.git")
    agent = start()
    inside(agent, "git remote add mine https://example.org/typo")
    script = """git remote set-url mine https://example.org/b
        git remote set-url origin https://me:stand_in@example.com/a"""
    assert inside(agent, script).text() == "(no output)"


def test_a_deleted_repository_comes_back_and_a_new_one_gets_no_hook_unasked(start, clone):
    outside("git sparse-checkout set src")  # which has settings in a second file
    agent = start()
    assert inside(agent, "rm -rf .git").output == ""
    script = "git init -q; echo x > .git/hooks/pre-commit || ls .git/hooks | grep -v sample"
    assert inside(agent, script).output.endswith("not permitted\n")
    agent.undo()
    agent.undo()
    assert outside("git fsck; git status -s; git log --format=%s") == "start\n"


@pytest.fixture(params=["worktree", "submodule", "worktree in a bare repository"])
def linked(request, clone, tmp_path):
    """A work tree whose git folder lies outside it."""
    script, place = {
        "worktree": ("git worktree add -q ../linked", "linked"),
        "submodule": (f"git init -q ../a; git -C ../a submodule add -q {clone} part", "a/part"),
    }.get(request.param) or ("git clone -q --bare . ../b; git -C ../b worktree add -q c", "b/c")
    outside(script)
    return tmp_path / place


def test_undo_and_redo_cover_a_git_folder_that_lies_elsewhere(start, linked):
    state = "git status -sb; git log --format=%s; git branch; git stash list; cat README"
    before = outside(state, linked)
    with start(workspace=linked) as agent:
        script = "git switch -qc topic; echo 2 > README; git commit -qam two; echo 3 > README"
        inside(agent, f"{script}; git stash -q")
        assert agent.diff().count("diff --git") == 1
    after = outside(state, linked)
    agent = start(workspace=linked, resume=True)
    report = agent.undo()
    assert not (report.left or report.doubtful or report.lasting)
    assert outside(state, linked) == before != after
    agent.redo()
    assert outside(state, linked) == after


def test_history_that_code_deleted_elsewhere_comes_back(start, linked):
    with start(workspace=linked) as agent:
        inside(agent, "cd $(git rev-parse --git-common-dir); rm -rf objects refs HEAD worktrees")
    start(workspace=linked, resume=True).undo()
    assert outside("git fsck; git status -s; git log --format=%s", linked) == "start\n"


def test_undo_leaves_what_another_worktree_did_meanwhile(start, clone, tmp_path):
    def commit_by_hand():
        outside("git commit -qm mine --allow-empty", clone)

    outside("git worktree add -q ../linked")
    agent = start(workspace=tmp_path / "linked", tools=[commit_by_hand])
    run(agent, "import os; os.system('echo 2 > README; git commit -qam code'); commit_by_hand()")
    agent.undo()
    assert (
        outside("git log --all --topo-order --format=%s; git -C ../linked status -s")
        == "mine\nstart\n"
    )


def test_a_git_folder_too_large_to_undo_is_read_only(start, clone, tmp_path):
    outside("git worktree add -q ../linked")
    (clone / ".git/large").write_bytes(bytes(2**21))
    agent = start(workspace=tmp_path / "linked", checkpoint_mb=1)
    result = inside(agent, f"echo 2 > README; git status -s; rm {clone}/.git/large")
    assert result.output.startswith(" M README\n")
    assert f"--allow-write {clone}/.git." in result.text()
    assert (clone / ".git/large").exists()
