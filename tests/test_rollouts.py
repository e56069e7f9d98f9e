import gymnasium as gym
import numpy as np
import pytest
from toys import Toy, relay, toy_agent

import rlshap
from rlshap import RlshapError
from rlshap.loaders.load import DEMO


def test_episodes_equal_a_plain_loop_on_their_seeds():
    agent = rlshap.load_agent(lambda x: np.c_[-x[:, 2], x[:, 2]], env="CartPole-v1")
    episodes, env = rlshap.collect(agent, episodes=40, seed=3), gym.make("CartPole-v1")
    for index in (0, 17, 39):
        observation, done, rows = env.reset(seed=int(episodes.seed[index]))[0], False, []
        while not done:
            rows.append(observation)
            observation, _, terminated, truncated, _ = env.step(agent.act([observation])[0])
            done = terminated or truncated
        np.testing.assert_array_equal(episodes.observation[episodes.episode_index == index], rows)
        assert episodes.episode_return[index] == len(rows)
    assert not set(episodes.seed.values) & set(rlshap.collect(agent, episodes=40, seed=4).seed.values)


def test_a_seed_replays_whatever_else_is_in_the_batch():
    pytest.importorskip("mujoco")
    agent = rlshap.load_agent(DEMO)
    many, one = rlshap.collect(agent, episodes=5), rlshap.collect(agent, episodes=1)
    assert many.episode_return[0] == one.episode_return[0]
    assert many.episode_return.mean() > 3000


def test_the_number_of_workers_changes_nothing():
    agent = toy_agent(noise=0.3)
    reference = rlshap.collect(agent, episodes=12, workers=1)
    assert reference.identical(rlshap.collect(agent, episodes=12, workers=2))
    one, two = (rlshap.blind(agent, reference=reference, episodes=9, workers=workers) for workers in (1, 2))
    assert one.identical(two)


def test_an_unguarded_script_works_with_several_workers(tmp_path, python):
    (tmp_path / "script.py").write_text(
        "import gymnasium as gym, rlshap\n"
        "print('started')\n"
        "class Mine(gym.Wrapper): pass\n"
        "agent = rlshap.load_agent(lambda x: x[:, :1], env=lambda: Mine(gym.make('Pendulum-v1')))\n"
        "gym.register('Mine-v0', lambda: Mine(gym.make('Pendulum-v1')))\n"
        "for each in (agent, rlshap.load_agent(lambda x: x[:, :1], env='Mine-v0')):\n"
        "    print(rlshap.collect(each, episodes=12, workers=2).sizes['step'])\n"
    )
    assert python("import runpy; runpy.run_path('script.py', run_name='__main__')", cwd=tmp_path).split() == [
        "started",
        "2400",
        "2400",
    ]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "ZeroDivisionError: the solver broke"),
        ("nan reward", "NaN or infinite reward"),
        ("nan observation", "NaN or infinite observation"),
        ("endless", "TimeLimit"),
    ],
)
def test_a_fault_is_reported_with_its_condition_and_seed(fault, message, monkeypatch):
    monkeypatch.setattr("rlshap.rollouts.loop.MOST_STEPS", 50)
    with pytest.raises(RlshapError, match=rf"seed \d+ \(deterministic policy.*{message}"):
        rlshap.blind(toy_agent(fault=fault), reference=np.zeros((1, 3)), episodes=2)


def test_a_fault_under_blinding_names_the_feature():
    agent = toy_agent(reward=lambda x, a: 1 / round(float(a[1])))
    with pytest.raises(RlshapError, match=r"with blinding of x1\).*ZeroDivisionError"):
        rlshap.blind(agent, reference=np.zeros((1, 3)), episodes=2)


def test_a_worker_that_dies_is_reported_and_the_next_job_runs():
    with pytest.raises(RlshapError, match=r"worker died.*seeds \d+"):
        rlshap.collect(toy_agent(fault="die"), episodes=10, workers=2)
    assert rlshap.collect(toy_agent(), episodes=10, workers=2).sizes["step"] == 100


def test_one_environment_object_cannot_serve_as_many():
    env = Toy()
    with pytest.raises(RlshapError, match="same object twice"):
        rlshap.collect(rlshap.load_agent(relay, env=lambda: env))
    with pytest.raises(RlshapError, match="function that makes a new"):
        rlshap.load_agent(relay, env=env)


def test_an_environment_that_does_not_repeat_is_marked_unpaired():
    agent = toy_agent(fault="unseeded")
    assert not rlshap.blind(agent, reference=np.zeros((1, 3)), episodes=2).paired
    assert rlshap.check(agent).status.sel(check="environment repeats") == "doubtful"
    assert rlshap.blind(toy_agent(), reference=np.zeros((1, 3)), episodes=2).paired


def test_videos_replay_the_best_and_worst_episodes(tmp_path):
    imageio = pytest.importorskip("imageio.v2")
    agent = rlshap.load_agent(lambda x: np.c_[-x[:, 2], x[:, 2]], env="CartPole-v1")
    reference = rlshap.collect(agent, episodes=2)
    blinded = rlshap.blind(agent, reference=reference, episodes=6)
    worst, best = rlshap.record_videos(agent, blinded, reference=reference, out=tmp_path, feature="cart position")
    lengths = blinded.length.sel(feature="cart position")
    for path, steps in ((worst, lengths.min()), (best, lengths.max())):
        with imageio.get_reader(path) as video:
            slowed = min(steps, 37.5)  # the last 0.75 s before the fall
            assert video.count_frames() == pytest.approx((steps - slowed) / 2 + 2 * slowed + 38, abs=1.5)


@pytest.mark.usefixtures("no_figures")
def test_a_missing_renderer_names_the_package_and_loses_nothing(tmp_path, monkeypatch, small):
    pytest.importorskip("mujoco")
    monkeypatch.setenv("MUJOCO_GL", "nothing")  # breaks MuJoCo in every new process, hence one worker
    run = rlshap.audit(
        rlshap.load_agent(DEMO),
        out=tmp_path,
        videos=True,
        workers=1,
        skip=["fade_margins", "background"],
        **small | {"episodes": 2, "blind_episodes": 2, "timeline_steps": 5},
    )
    assert "libegl1" in run.info["not_run"]["videos"]
    assert "blinding" in run
    assert (tmp_path / "report.html").exists()


SHARING = """
import os, sys, time, numpy as np, rlshap
from rlshap.execution import parallel, resources, workers
resources._available_cores = lambda: 2
workers.start_workers("os:getpid")
parent = os.getpid()

def work(task):
    if os.getpid() != parent:
        {in_worker}
    time.sleep(0.1)
    return dict(task=np.array(task), here=np.array(os.getpid() == parent))

results = parallel.run_tasks(work, range({count}), label="", identity=None, takes_part={takes_part})
assert [result["task"] for result in results] == list(range({count}))
print(*(result["here"] for result in results))
open("over", "w").close()
"""


@pytest.mark.parametrize(
    ("in_worker", "count", "takes_part", "places"),
    [
        ("pass", 5, True, {"True", "False"}),
        ("pass", 30, False, {"True", "False"}),
        ("raise ImportError", 5, True, {"True"}),
        ("while not os.path.exists('over'): time.sleep(0.05)", 2, False, {"True"}),
    ],
    ids=["sound", "long", "failing", "late"],
)
def test_a_command_shares_tasks_with_its_early_worker_and_never_depends_on_it(
    python, tmp_path, in_worker, count, takes_part, places
):
    code = SHARING.format(in_worker=in_worker, count=count, takes_part=takes_part)
    assert set(python(code, cwd=tmp_path).split()) == places


HEAD_START = """
import os, pathlib, time, numpy as np
from rlshap.execution import head_start, parallel, resources, workers
from rlshap.runs.tasks import TaskStore
resources._available_cores = lambda: 2
workers.start_workers("os:getpid")
parent = os.getpid()
store = TaskStore(pathlib.Path("tasks"))

def work(task):
    with open("log", "a") as log:
        print(task, file=log)
    if os.getpid() != parent:
        {in_worker}
    return dict(task=np.array(task))

def study(tasks=range(4)):
    with resources.using(store=store):
        return parallel.run_tasks(work, tasks, label="", identity=None)

study([0])
with head_start.head_start(study, store):
    while "1" not in open("log").read():
        time.sleep(0.02)
    assert [result["task"] for result in study()] == [0, 1, 2, 3]
print(open("log").read())
"""


def test_a_task_with_a_head_start_is_done_once_and_a_stored_one_not_again(python, tmp_path):
    done = python(HEAD_START.format(in_worker="pass"), cwd=tmp_path).split()
    assert done.count("0") == done.count("1") == 1
    assert set(done) == set("0123")


@pytest.mark.parametrize("failure", ["raise ImportError", "os._exit(1)"])
def test_a_task_that_fails_in_its_head_start_is_done_again(python, tmp_path, failure):
    assert python(HEAD_START.format(in_worker=failure), cwd=tmp_path).split().count("1") == 2


def test_mujocos_profiler_rests_during_play_and_no_episode_changes():
    pytest.importorskip("mujoco")

    def make():
        return gym.make("Swimmer-v5", max_episode_steps=20)

    def timed_seconds(env):
        return sum(timer.duration for timer in env.unwrapped.data.timer)

    class Noting(gym.Wrapper):
        def step(self, action):
            before = timed_seconds(self)
            outcome = super().step(action)
            profiled.append(timed_seconds(self) - before)
            return outcome

    profiled = []
    agent = rlshap.load_agent(lambda x: np.tanh(x[:, :2]), env=lambda: Noting(make()))
    profiled.clear()
    episode = rlshap.collect(agent, episodes=1, workers=1, ignore_checks=True)
    assert len(profiled) >= 20
    assert not any(profiled)

    own = make()
    own.reset(seed=int(episode.seed[0]))
    before = timed_seconds(own)
    assert [own.step(action)[1] for action in episode.action.values] == episode.reward.values.tolist()
    assert timed_seconds(own) > before


def test_a_postponed_import_happens_while_workers_have_tasks(python):
    python("""
import sys, numpy as np, rlshap
from rlshap.execution import imports, parallel
imports.postpone_import("colorsys")
sys.modules.pop("colorsys", None)
for workers in (1, 2):
    with rlshap.compute(workers=workers):
        parallel.run_tasks(lambda task: dict(task=np.array(task)), range(2), label="", identity=None)
    assert ("colorsys" in sys.modules) == (workers == 2)
""")


def test_only_rlshaps_own_processes_stop_collecting_what_they_have_imported(python):
    python("""
import gc
from rlshap.execution import garbage, imports
frozen = gc.get_freeze_count()
imports.import_for_good("colorsys")
assert gc.get_freeze_count() == frozen
garbage.collect_less_garbage()
imports.import_for_good("colorsys")
assert gc.get_freeze_count() > frozen and gc.isenabled()
""")


BEHIND_A_HEAD_START = """
import os, pathlib, time, numpy as np
from rlshap.execution import head_start, parallel, resources, workers
from rlshap.runs.tasks import TaskStore
resources._available_cores = lambda: 2
workers.start_workers("os:getpid")
store = TaskStore(pathlib.Path("tasks"))

def wait_for(name):
    deadline = time.monotonic() + 30
    while not os.path.exists(name) and time.monotonic() < deadline:
        time.sleep(0.02)

def long_task(task):
    pathlib.Path("begun").touch()
    wait_for("released")
    return dict()

def where(task):
    time.sleep(0.05)
    return dict(process=np.array(os.getpid()))

with head_start.head_start(lambda: parallel.run_tasks(long_task, [0], label="", identity=None), store):
    wait_for("begun")
    done = parallel.run_tasks(where, range(3), label="", identity=None, takes_part=True)
    pathlib.Path("released").touch()
print(all(result["process"] == os.getpid() for result in done))
"""


def test_no_task_waits_for_a_worker_that_is_busy_with_a_head_start(python, tmp_path):
    assert python(BEHIND_A_HEAD_START, cwd=tmp_path) == "True\n"


IN_EARLY_WORKER = """
import os
from rlshap.execution import parallel, resources, workers
resources._available_cores = lambda: {cores}
workers.start_workers("os:getpid")
parent = os.getpid()

def where():
    if os.getpid() == parent:
        return "here"
    {in_worker}
    return "worker"

print(parallel.in_early_worker(where)())
"""


@pytest.mark.parametrize(
    ("cores", "in_worker", "place"), [(2, "pass", "worker"), (2, "os._exit(1)", "here"), (1, "pass", "here")]
)
def test_a_call_goes_to_the_early_worker_but_does_not_depend_on_it(python, cores, in_worker, place):
    assert python(IN_EARLY_WORKER.format(cores=cores, in_worker=in_worker)).strip() == place
