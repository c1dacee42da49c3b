import pytest

from token_server.sources.errors import SourceError
from token_server.sources.feed import Feed


def refusal(*urls):
    with pytest.raises(SourceError) as raised:
        Feed(urls, "shop", print)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("ftp://h/rules", "no ftp:// source"),
        ("redis://h", "add the option key="),
        ("redis://h?key=", "add the option key="),
        ("redis://h/rules?key=k", "database must be a number"),
        ("redis://h?key=k&chanel=c", "Did you mean channel?"),
        ("redis://h?key=k&key=l", "given twice"),
        ("redis://h:port?key=k", "no valid host"),
        ("redis://h:70000?key=k", "no valid host"),
        ("redis://?key=k", "no valid host"),
        ("redis://a,b?key=k", "one host"),
        ("redis://h?key=k&kind=flwo", "kind must be one of flow, param-flow"),
        ("redis://h?key=k&cluster=yes please", "true or false"),
        ("redis://h?key=k&interval=nan", "number of seconds"),
        ("rules.json?x=1", "The options are kind"),
        ("mysql://h/db", "exactly one of the options table, query"),
        ("mysql://h/db?table=t;drop", "table must be a name"),
        ("mysql://h/db?table=t&write=true", "unknown option 'write'"),
        ("mysql://h/db?table=t&kind=degrade", "holds flow rules"),
        ("postgresql://h/db?table=t&write=true", "only with app="),
        ("mysql://h/db?table=t&user=me", "login goes before the host"),
        ("nacos://h", "add the option dataId="),
        ("zookeeper://h", "add the path"),
        ("etcd://h?key=k&a%0Ab=1", "unknown option"),
    ],
)
def test_a_bad_url_gives_one_line_with_the_cause(url, words):
    assert words in refusal(url)


@pytest.mark.parametrize(
    "url",
    [
        "mysql://root:hunter/two@h/db?table=t",
        "mysql://root:12/hunter@h/db?table=t",
        "mysql://root:12?hunter@h/db?table=t",
        "mysql://root:two@hunter/x@h/db?table=t",
        "redis://:hunter@h:port?key=k",
        "redis://:hunter?key=k",
        "redis://h?key=k&pasword=hunter",
        "redis://h?password=hunter",
        "ftp://root:hunter@h/rules",
        "jdbc:mysql://root:hunter@h/db?table=t",
        "mysql:/root:hunter@h/db?table=t",
        "mysql//root:hunter@h/db?table=t",
        "root:hunter@h/db?table=t",
        "mysql://h/db?table=t&password=two&hunter",
        "mysql://h/db?table=t?password=hunter",
        "mysql://h/db&password=hunter&table=t",
    ],
)
def test_a_refusal_does_not_show_the_password(url):
    assert "hunter" not in refusal(url)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("redis://me:p#a@ss@h:1/2?key=k&channel=c", "redis://h:1/2?channel=c&key=k"),
        (" REDIS://[::1]?key=a:b\n", "redis://[::1]?key=a:b"),
        ("consul://h?key=a/b&token=hunter", "consul://h?key=a/b&token=***"),
        ("nacos://a,b:1?data_id=d&interval=1", "nacos://a,b:1?data_id=d"),
        ("https://h/r.json?sig=hunter&kind=flow", "https://h/r.json?kind=flow&sig=***"),
        ("redis://h?key=k?password=hunter&db=1", "redis://h?db=1&key=k?password=***"),
        ("mysql://h/db;password=hunter?table=t", "mysql://h/db;password=***?table=t"),
        ("/srv/app@2/rules.json", "/srv/app@2/rules.json"),
        ("https://h/r.json?hunter", "https://h/r.json?***"),
    ],
)
def test_a_name_holds_no_secret(url, name):
    assert Feed([url], "shop", print).health()[0].name == name


def test_a_table_that_is_written_to_must_be_the_only_source_of_flow_rules():
    table = "postgresql://h/db?app=shop&write=true"
    assert "only source of flow rules" in refusal(table, "rules.json")
    feed = Feed([table, "breakers.json?kind=degrade"], "shop", print)
    assert [health.writable for health in feed.health()] == [True, False]
