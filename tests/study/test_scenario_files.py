import pytest

SCENARIO = """\
broker: {profile: ideal}
queues:
  wait: {arguments: {x-dead-letter-exchange: "", x-dead-letter-routing-key: work}}
  work: {}
publishers:
  slow: {routing_key: wait, count: 1, arrivals: burst, delay: 60min, delay_with: expiration}
  fast: {routing_key: wait, count: 1, arrivals: burst, start: 1s, delay: 30min, delay_with: expiration}
  lost: {routing_key: nowhere, count: 1, arrivals: burst}
consumers:
  worker: {queue: work}
expect:
  - outcomes.acked == 2
  - lateness.max < 5s
"""


@pytest.fixture
def run(pytester):
    import rabbitsim.results.result  # noqa: F401  pytester forgets what an inner run imports, which NumPy forbids

    return pytester.runpytest_inprocess


def test_each_line_is_a_test_and_a_failure_explains_itself(pytester, run):
    pytester.makefile(".yaml", reminders=SCENARIO)
    result = run("-v")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "reminders.yaml::outcomes.acked == 2 PASSED*",
            "lateness.max < 5s is not met: lateness.max is 1799, and the bound is 5",
            "head-of-line-blocking: *",
            "Remedy: *",
            "reminders.yaml:13",
        ]
    )
    result.stdout.no_fnmatch_line("unroutable*")
    run("reminders.yaml::outcomes.acked == 2").assert_outcomes(passed=1)


def test_other_yaml_is_left_alone(pytester, run):
    pytester.makefile(
        ".yaml",
        compose="services:\n  a: {expect: 1, publishers: 2, queues: 3}",
        template="{{ if .broken }}\nexpect: [",
        api="request: /\nexpect:\n  - status == 200",
        unchecked=SCENARIO.partition("expect:")[0],
    )
    (pytester.path / "binary.yml").write_bytes(bytes(range(256)))
    assert run().ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_the_extension_may_be_in_capitals(pytester, run):
    pytester.makefile(".YAML", reminders=SCENARIO)
    run().assert_outcomes(passed=1, failed=1)


def test_a_setting_narrows_the_files(pytester, run):
    pytester.makefile(".yaml", test_one=SCENARIO, other=SCENARIO)
    pytester.makeini("[pytest]\nrabbitsim_scenarios = test_*.yaml")
    run().assert_outcomes(passed=1, failed=1)
    run("other.yaml").assert_outcomes(passed=1, failed=1)


def test_a_mistake_in_a_scenario_is_shown_without_a_traceback(pytester, run):
    pytester.makefile(".yaml", typo=SCENARIO.replace("queue: work", "queue: wrok"))
    result = run()
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*typo.yaml, line 10*Did you mean 'work'?"])
    result.stdout.no_fnmatch_line("*.py:*")
    pytester.makefile(".yaml", typo=SCENARIO + "  bad: [")
    run().assert_outcomes(errors=1)
