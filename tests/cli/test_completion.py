from support import torchgraft


def test_the_script_goes_where_the_shell_looks(tmp_path):
    env = {"SHELL": "/bin/bash", "XDG_DATA_HOME": str(tmp_path)}
    torchgraft("--install-completion", cwd=tmp_path, env=env)
    script = (tmp_path / "bash-completion/completions/torchgraft").read_text()
    assert "_TORCHGRAFT_COMPLETE=bash_complete" in script


def test_another_shell_is_named(tmp_path):
    done = torchgraft("--install-completion", cwd=tmp_path, env={"SHELL": "/bin/csh"}, status=2)
    assert "'csh'" in done.stderr


def test_a_flag_of_a_verb_is_completed(tmp_path):
    words = {"COMP_WORDS": "torchgraft upgrade --in-p", "COMP_CWORD": "2"}
    env = words | {"_TORCHGRAFT_COMPLETE": "bash_complete"}
    assert torchgraft(cwd=tmp_path, env=env, fresh=True).stdout == "plain,--in-place\n"
