import asyncio
import copy
import inspect
import pickle
import sys
from functools import partial, wraps

import pytest

from tests.support.waiting import PATIENCE, until
from treadle import InvalidOption


def test_a_task_is_still_a_plain_function(unused):
    @unused.task
    def add(a: int, b: int = 1) -> int:
        """Adds."""
        return a + b

    @unused.task(retries=0)
    async def double(n):
        return 2 * n

    assert (add(2), asyncio.run(double(2))) == (3, 4)
    assert (add.name, add.__name__, add.__doc__) == (f"{__name__}.add", "add", "Adds.")
    assert list(inspect.signature(add).parameters) == ["a", "b"]
    assert not callable(add.using(delay=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "send"}, "'send' is registered already.*replace=True"),
        ({"name": "post"}, "'post' is an alias of 'send'"),
        ({"name": "mail", "aliases": "send", "replace": True}, "'send' is registered already"),
    ],
)
def test_a_name_belongs_to_one_task(unused, options, message):
    unused.task(lambda: 1, name="send", aliases=["post"])
    with pytest.raises(InvalidOption, match=message):
        unused.task(lambda: 2, **options)


def test_a_front_end_finds_a_task_by_any_of_its_names_or_gets_a_suggestion(unused):
    unused.task(lambda: 1, name="shop.billing.ECHO", aliases="former")
    assert unused._task(" former ").name == "shop.billing.ECHO"
    with pytest.raises(InvalidOption, match=r"Did you mean 'shop\.billing\.ECHO'"):
        unused._task("echo")


def test_a_job_under_a_former_name_runs(app, other_app):
    job = other_app.ref("old.add").enqueue(2, 3)
    app.task(lambda a, b: a + b, name="new.add", aliases="old.add")
    with app.worker():
        assert job.result(PATIENCE) == 5


@pytest.mark.stores("sqlite")
def test_replace_takes_effect_at_once_and_keeps_the_aliases(app):
    app.task(lambda: "first", name="which", aliases="former")
    with app.worker():
        assert app.ref("which").enqueue().result(PATIENCE) == "first"

        @app.task(name="which", replace=True)
        async def which():
            return "second"

        assert [app.ref(name).enqueue().result(PATIENCE) for name in ("which", "former")] == ["second"] * 2


def test_a_job_waits_for_its_task_to_be_registered(app):
    with app.worker():
        job = app.ref("late").enqueue()
        until(lambda: "knows task 'late'" in job.info().wait_reason)
        app.task(lambda: "here", name="late")
        assert job.result(PATIENCE) == "here"
    assert len(job.info().attempts) == 1


@pytest.mark.stores("sqlite")
def test_partials_callable_objects_and_decorated_functions_are_tasks_too(app):
    def scale(factor: int, n: "Numbers") -> int:
        return factor * sum(n)

    class Scaler:
        async def __call__(self, n: "Numbers") -> int:
            return scale(3, n)

    @wraps(scale)
    def logged(*args, **kwargs):
        return scale(*args, **kwargs)

    jobs = [
        app.task(partial(scale, 2), name="partial").enqueue({1, 2}),
        app.task(Scaler(), name="object").enqueue({1, 2}),
        app.task(logged).enqueue(4, {1, 2}),
    ]
    with app.worker():
        assert [job.result(PATIENCE) for job in jobs] == [6, 9, 12]


Numbers = set[int]

TASKS = """
    import treadle

    app = treadle.App()

    @app.task
    def add(a: int, b: int) -> int:
        return a + b

    if __name__ == "__main__":
        print(add.enqueue(2, 3).id)
"""


@pytest.mark.slow
@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("module", "commands"),
    [
        ("sums", ["sums.py", "-m sums", "-m cProfile -o profile sums.py"]),
        ("shop.sums", ["shop/sums.py", "-m shop.sums"]),
    ],
)
def test_a_task_has_one_name_however_its_file_is_run(app, project, module, commands):
    project.write("shop/__init__.py", "")
    project.write(f"{module.replace('.', '/')}.py", TASKS)
    jobs = [app.job(project.run(sys.executable, *command.split()).stdout) for command in commands]
    assert {job.info().task for job in jobs} == {f"{module}.add"}

    assert project.treadle("worker", module, "--burst", "--processes", "1").returncode == 0
    assert {job.result(0) for job in jobs} == {5}


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_worker_imports_the_included_modules_but_not_the_running_script_again(project):
    project.write("config.py", "import treadle; app = treadle.App(include=['sums', 'main'])")
    project.write("sums.py", "from config import app; app.task(lambda a, b: a + b, name='add')")
    script = """
        from config import app

        @app.task
        def twice(n):
            return app.ref("add").enqueue(n, n).result()

        if __name__ == "__main__":
            with app.worker():
                print(twice.name, twice.enqueue(4).result(30))
    """
    assert project.run(sys.executable, project.write("main.py", script)).stdout == "main.twice 8\n"


def test_frameworks_can_tell_which_tasks_to_await(unused):
    async def fetch(url): ...

    assert inspect.iscoroutinefunction(unused.task(fetch))
    assert not inspect.iscoroutinefunction(unused.task(lambda: 1, name="plain"))


def test_a_method_is_refused_unless_it_is_bound_or_static(unused):
    class Mailer:
        def send(self, to): ...

        @staticmethod
        def check(to): ...

    with pytest.raises(InvalidOption, match=r"Mailer\.send cannot be a task.*instance's id"):
        unused.task(Mailer.send)
    assert [unused.task(each).__name__ for each in (Mailer().send, Mailer.check)] == ["send", "check"]


@pytest.mark.stores("sqlite")
def test_copies_of_tasks_and_jobs_belong_to_the_same_app(add):
    job = add.enqueue(1, 2)
    task, later, copied = copy.deepcopy([add, add.using(delay=60), job])
    assert task is add
    assert later.enqueue(1, 2).info().state == "scheduled"
    assert copied.cancel()
    assert job.info().state == "cancelled"
    with pytest.raises(TypeError, match=r"Pass job\.id"):
        pickle.dumps(job)


@pytest.mark.slow
@pytest.mark.stores("sqlite")
def test_a_task_can_be_sent_to_a_process_pool_like_the_function_that_it_was(project):
    project.write("sums.py", TASKS)
    script = """
        from concurrent.futures import ProcessPoolExecutor
        from sums import add

        if __name__ == "__main__":
            with ProcessPoolExecutor(1) as pool:
                print(pool.submit(add, 2, 3).result())
    """
    assert project.run(sys.executable, project.write("main.py", script)).stdout == "5\n"
