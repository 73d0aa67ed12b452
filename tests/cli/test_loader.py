import textwrap

import pytest

from treadle import InvalidOption
from treadle._cli.loader import load_app

TASKS = """
    import functools, types
    from treadle import App

    app = App()

    @app.task
    def add():
        raise AssertionError("a task is not a factory")

    def make():
        return app

    def nothing():
        pass

    async def later():
        return app

    class Web:
        def __call__(self):
            raise AssertionError("a web app is not a factory")

    def create_web():
        return Web()

    web, cached, bound, holder = Web(), functools.cache(make), functools.partial(make), types.SimpleNamespace(app=app)
"""


@pytest.fixture
def write(folder):
    def write(name, source=""):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))

    return write


def refusal(spec):
    with pytest.raises(InvalidOption) as raised:
        load_app(spec)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("spec", "task"),
    [
        *((f"chores{rest}", "chores.add") for rest in ("", ":", ":app", " : app ", ".py", ".py:app", ":holder.app")),
        *((f"chores:{factory}", "chores.add") for factory in ("make", "make()", "cached", "bound")),
        ("./chores.py", "chores.add"),
        ("{folder}/chores.py:make", "chores.add"),
        ("src/shop/work.py", "shop.work.add"),
        ("src/shop", "shop.work.add"),
        ("src/shop/__init__.py", "shop.work.add"),
        ("my-chores.py", "my-chores.add"),
    ],
)
def test_an_app_is_found_and_its_tasks_have_their_importable_names(write, folder, spec, task):
    for name in ("chores.py", "my-chores.py", "src/shop/work.py"):
        write(name, TASKS)
    write("src/shop/__init__.py", "from .work import app")
    assert list(load_app(spec.format(folder=folder))._client.registry.tasks) == [task]


def test_a_lone_app_may_have_any_name_and_its_includes_are_imported(write):
    write("core.py", "from treadle import App\napp = object()\njobs = same = App(include=['extra'])")
    write("extra.py", "from core import jobs\n@jobs.task\ndef more(): pass")
    assert list(load_app("core")._client.registry.tasks) == ["extra.more"]


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("chore", "Did you mean 'chores'?"),
        ("chore.py", "Did you mean 'chores.py'?"),
        ("chores.app", "Did you mean 'chores:app'?"),
        ("chores:ap", "Did you mean 'app'?"),
        ("shop.wrok", "Did you mean 'work'?"),
        ("elsewhere.far", "Run this from your project's folder"),
        ("chores:add", "is of type Task"),
        ("chores:web", "is of type Web"),
        ("chores:nothing", "returns NoneType"),
        ("chores:create_web", "returns Web. Name a function that calls this factory"),
        ("chores:later", "a plain function"),
        ("shop", "has no Treadle App"),
        ("several", "Choose one: several:a, several:b"),
        ("json", "Rename the file"),
        ("time.py", "Rename the file"),
        ("chores.v2.py", "only dot"),
        ("", "APP must be"),
        (":app", "APP must be"),
        (".chores", "APP must be"),
    ],
)
def test_a_wrong_app_gets_advice(write, spec, advice):
    for name in ("chores.py", "json.py", "time.py", "chores.v2.py", "shop/work.py"):
        write(name, TASKS)
    write("shop/__init__.py")
    write("several.py", "from treadle import App\na, b = App(), App()")
    assert advice in refusal(spec)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("def (", "SyntaxError"),
        ("import not_installed", "No module named 'not_installed'"),
        ("import json; json.loads('{')", "JSONDecodeError"),
        ("from xml.etree.ElementTree import XML; XML('<')", "ParseError"),
        ("raise ValueError('two\\nlines \\x1b[2J')", "two lines \\x1b[2J"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("from treadle import App; App(namespase='x')", "Did you mean 'namespace'?"),
    ],
)
def test_a_failed_import_names_the_users_line_and_the_cause(write, line, cause):
    write("broken.py", f"\n{line}\n")
    message = refusal("broken")
    assert "broken.py, line 2" in message
    assert cause in message


def test_a_missing_include_is_blamed_on_the_include(write):
    write("core.py", "from treadle import App\napp = App(include=['gone'])")
    assert "includes failed: ModuleNotFoundError: No module named 'gone'" in refusal("core")
