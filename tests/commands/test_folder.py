import pytest

from kbrl_cli.atomic import atomic_write
from kbrl_cli.errors import UserError
from kbrl_cli.runs.folder import claim, read_settings
from kbrl_cli.runs.naming import default_folder
from kbrl_cli.runs.settings import resolve


@pytest.fixture(scope="module")
def settings():
    return resolve(env="cartpole", rules="cartpole.bc")


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")
    with pytest.raises(OSError, match=r"No space.*table\.csv"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("table.csv", "old")]


def test_a_folder_keeps_its_settings_and_rules(tmp_path, settings):
    with claim(tmp_path, settings):
        assert read_settings(tmp_path) == settings
        assert (tmp_path / "rules.bc").read_text() == settings.rules_text


def test_a_folder_has_one_writer_at_a_time(tmp_path, settings):
    with claim(tmp_path, settings), pytest.raises(UserError, match="another kbrl"), claim(tmp_path, settings):
        pass
    (tmp_path / ".model.zip.1234.kbrl-tmp").touch()
    with claim(tmp_path, settings):
        assert not list(tmp_path.glob("*.kbrl-tmp"))


def test_other_files_are_left_alone(tmp_path, settings):
    (tmp_path / "thesis.tex").touch()
    for folder, cause in [(tmp_path, "holds other files"), (tmp_path / "thesis.tex", "a file is in the way")]:
        with pytest.raises(UserError, match=cause), claim(folder, settings):
            pass
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_projects_own_config_does_not_make_its_folder_ours(tmp_path, settings):
    (tmp_path / "config.json").write_text('{"theme": "dark"}')
    with pytest.raises(UserError, match="was not written by kbrl"), claim(tmp_path, settings):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_a_path_near_a_run_points_to_the_run(tmp_path, settings):
    with claim(tmp_path / "run", settings):
        for near in (tmp_path, tmp_path / "run/rules.bc"):
            with pytest.raises(UserError, match=r"is not a run's folder: .*/run$"):
                read_settings(near)


def test_default_folders_follow_the_settings_but_not_the_way_to_the_rule_file(settings):
    def folder(**changes):
        return default_folder(settings.model_copy(update=changes))

    others = [folder(seed=1), folder(p0=0.123), folder(rules_text="move(left)."), folder(env="../..")]
    assert len({folder(), *others}) == 5
    assert {path.parent.name for path in others} == {"kbrl-runs"}
    assert folder(rules="some/where/cartpole.bc") == folder()
