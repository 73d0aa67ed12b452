"""Any pipeline, with any workers, gives what the plain loop gives."""

import asyncio
from collections import Counter
from functools import partial
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.local.sample import STEPS, awaited
from treadle import Pipeline, PipelineError, Pool


class Step(NamedTuple):
    method: str
    number: int
    is_async: bool
    place: dict


def steps(places):
    return st.builds(Step, st.sampled_from(list(STEPS)), st.integers(1, 7), st.booleans(), st.sampled_from(places))


HERE = [{}, {}, {"workers": 1}, {"workers": 2}, {"workers": 7, "retries": 1, "backoff": 0}, {"executor": True}]
IN_PROCESSES = [{"workers": 1, "processes": True}, {"workers": 2, "processes": True}]
# Long enough for stages to stop timing each item, and for in-flight limits and batches to grow.
sources = st.lists(st.integers(0, 99), max_size=30) | st.sampled_from([502, 753, 1100]).map(range)


def plain_loop(items, plan):
    """The items that come out, and each step's received, passed, dropped and failed."""
    figures = []
    for step in plan:
        outputs, dropped, failed = [], 0, 0
        if step.method == "batch":
            outputs = [list(items[start : start + step.number]) for start in range(0, len(items), step.number)]
        for item in items if step.method != "batch" else ():
            try:
                result = STEPS[step.method](step.number, item)
                if step.method == "flat_map":
                    made = list(result)
                elif step.method == "filter":
                    made = [item] if result else []
                else:
                    made = [] if result is None else [result]
            except ValueError:
                failed += 1
            else:
                outputs += made
                dropped += not made
        figures.append((len(items), len(outputs), dropped, failed))
        items = outputs
    return list(items), figures


def build(items, plan, pool):
    pipeline = Pipeline(items)
    for step in plan:
        if step.method == "batch":
            pipeline = pipeline.batch(step.number)
            continue
        function = partial(STEPS[step.method], step.number)
        place = {"executor": pool} if "executor" in step.place else step.place
        method = pipeline.map if step.method == "fail" else getattr(pipeline, step.method)
        pipeline = method(partial(awaited, function) if step.is_async else function, **place)
    return pipeline


def check(items, plan, how):
    expected, figures = plain_loop(items, plan)
    got = []
    with Pool(3) as pool:
        runnable = build(items, plan, pool).sink(got.append)
        match how:
            case "run":
                report = runnable.run(on_error="skip")
            case "arun":
                report = asyncio.run(runnable.arun(on_error="skip"))
            case "start":
                report = runnable.start(on_error="skip").result()
    assert got == expected
    assert [(s.received, s.passed, s.dropped, s.failed) for s in report.stages.values()][1:-1] == figures
    assert (report.stages["source"].passed, report.stages["sink"].passed) == (len(items), len(expected))


@given(sources, st.lists(steps(HERE), max_size=5), st.sampled_from(["run", "arun", "start"]))
def test_items_and_counts_are_those_of_the_plain_loop(items, plan, how):
    check(items, plan, how)


@pytest.mark.slow
@settings(max_examples=15)
@given(sources, st.tuples(steps(HERE), steps(IN_PROCESSES), steps(HERE + IN_PROCESSES)))
def test_and_so_they_are_in_processes(items, plan):
    check(items, plan, "run")


@given(sources, st.lists(steps(HERE).filter(lambda step: step.method != "batch"), max_size=4))
def test_an_unordered_run_gives_the_same_items(items, plan):
    got = []
    with Pool(3) as pool:
        build(items, plan, pool).sink(got.append).run(on_error="skip", ordered=False)
    assert Counter(got) == Counter(plain_loop(items, plan)[0])


@given(sources, st.lists(steps(HERE), max_size=4))
def test_a_run_raises_if_the_plain_loop_would_and_has_given_only_a_beginning(items, plan):
    expected, figures = plain_loop(items, plan)
    got, raised = [], False
    with Pool(3) as pool:
        try:
            got.extend(build(items, plan, pool))
        except PipelineError:
            raised = True
    assert raised == any(failed for *_, failed in figures)
    assert got == (expected[: len(got)] if raised else expected)
