import os
import threading

import pytest

from tests.sources.following import counts_of, document
from token_server.rules.errors import RuleError
from token_server.rules.models import Kind
from token_server.sources.errors import SourceError


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "rules.json"
    path.write_text(document(orders=1))
    return path


@pytest.mark.parametrize(("content", "words"), [(None, "no such"), ("", "empty"), ('[{"resou', "line 1")])
def test_a_missing_blank_or_wrong_file_is_reported_once_and_changes_nothing(follow, path, content, words):
    following = follow(f"{path}?interval=0.05")
    path.unlink() if content is None else path.write_text(content)
    following.wait_for_error(words)
    assert len(following.updates) == 1
    path.write_text(document(orders=2))
    following.wait_for(orders=2)
    following.wait_until_well()
    assert len([warning for warning in following.warnings if words in warning]) == 1


def test_the_rules_are_handed_over_before_start_returns(follow, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    (update,) = follow("./rules.json").updates
    assert (update.namespace, counts_of(update.rules), update.source) == ("shop", {"orders": 1}, str(path))


def test_an_edit_of_the_same_size_and_time_is_followed(follow, path):
    before = path.stat()
    following = follow(path)
    path.write_text(document(orders=2))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    following.wait_for(orders=2)


def test_an_atomic_rename_is_followed(follow, path):
    following = follow(path)
    for count in (2, 3):
        path.with_suffix(".new").write_text(document(orders=count))
        path.with_suffix(".new").replace(path)
        following.wait_for(orders=count)


def test_a_config_maps_swap_is_followed_under_one_name(follow, tmp_path):
    def swap_in(count):
        (tmp_path / f"..{count}").mkdir()
        (tmp_path / f"..{count}" / "rules.json").write_text(document(orders=count))
        (tmp_path / "..data_tmp").symlink_to(f"..{count}")
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    swap_in(1)
    (tmp_path / "rules.json").symlink_to("..data/rules.json")
    following = follow(tmp_path / "rules.json")
    swap_in(2)
    following.wait_for(orders=2)
    assert {update.source for update in following.updates} == {str(tmp_path / "rules.json")}


def test_a_file_is_not_read_while_it_is_being_written(follow, path):
    following = follow(f"{path}?interval=2")
    with path.open("w") as file:
        for number in range(25):
            print(f"- {{resource: r{number}, count: 1}}", file=file, flush=True)
            threading.Event().wait(0.1)
    following.wait_for(**{f"r{number}": 1 for number in range(25)})
    assert len(following.updates) == 2


@pytest.mark.parametrize("form", ["{}?cluster=true&namespace=web", "file://{}?cluster=true&namespace=web"])
def test_a_path_takes_options(follow, path, form):
    (update,) = follow(form.format(path)).updates
    assert update.namespace == "web"
    assert update.rules[Kind.FLOW][0].cluster_mode


@pytest.mark.parametrize("name", ["a b#c%20.json", "why?.json", "规则@1.json"])
def test_an_odd_name_is_only_a_name(follow, path, name):
    follow(str(path.rename(path.with_name(name)))).wait_for(orders=1)


def test_a_pipe_is_read_once(follow):
    reader, writer = os.pipe()
    os.write(writer, document(orders=1).encode())
    os.close(writer)
    following = follow(f"/dev/fd/{reader}?interval=0.05")
    threading.Event().wait(0.3)
    following.feed.close()
    os.close(reader)
    assert (counts_of(following.rules), following.warnings) == ({"orders": 1}, [])


def test_a_missing_file_stops_the_start(follow, tmp_path):
    with pytest.raises(SourceError, match=r"absent\.json: no such file"):
        follow(tmp_path / "absent.json")


def test_a_directory_stops_the_start(follow, tmp_path):
    with pytest.raises(SourceError, match="Is a directory"):
        follow(tmp_path)


@pytest.mark.parametrize(("content", "words"), [(" \n", "empty"), (document(orders=-1), "count")])
def test_a_bad_file_stops_the_start(follow, path, content, words):
    path.write_text(content)
    with pytest.raises(RuleError, match=rf"rules\.json.*{words}"):
        follow(path)
