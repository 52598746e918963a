import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest

from distrl.algorithms import resolve
from distrl.cluster import protocol
from distrl.core import packing
from distrl.core.policy import NamedVariables
from distrl.errors import FatalError
from distrl.launch import building, tasks
from distrl.monitoring.video import Video
from distrl.storage.files import LocalFolder
from distrl.workers.evaluator import Evaluator


class Dawn(gymnasium.Env):
    """Grows brighter at each of its 20 steps, in frames with odd sides."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self._age += 1
        return np.zeros(1, np.float32), self.np_random.random(), self._age == 20, False, {}

    def render(self):
        return np.full((241, 135, 3), 10 * self._age, np.uint8)


def read(path):
    frames = imageio_ffmpeg.read_frames(str(path))
    about = next(frames)
    return about, np.array([np.frombuffer(frame, np.uint8) for frame in frames])


def test_evaluations_are_recorded_and_score_the_same(tmp_path):
    def returns(**settings):
        config = resolve.from_dict({"env_name": "tests.test_video:Dawn", **settings})
        task, watchdog = tasks.load(config, evaluation=True)
        algorithm, folder = building.build(config, task), LocalFolder(str(tmp_path))
        evaluator = Evaluator(task, algorithm, folder, watchdog, filmed=tasks.for_video(config, {}))
        weights = NamedVariables(algorithm.policy.variables).read()
        for steps in (0, 100):
            review = protocol.EvalRequest("", 1, steps, 1, steps, episodes=3, final=False)
            yield evaluator.handle(review, packing.pack(weights)).returns

    assert [*returns()] == [*returns(eval_video=True)]
    assert sorted(file.name for file in (tmp_path / "videos").iterdir()) == ["0.mp4", "100.mp4"]
    about, frames = read(tmp_path / "videos/100.mp4")
    assert (about["codec"], about["fps"], about["size"]) == ("h264", 30, (136, 242))
    assert about["pix_fmt"].startswith("yuv420p")
    np.testing.assert_allclose(np.median(frames, axis=1), np.arange(0, 200, 20), atol=3)


def test_eval_records_mujoco_with_no_display(distrl, finished_run, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    flags = ("--video=films/hop.mp4", "--video_episodes=2", "--video_secs=0.064")
    said = distrl.start("eval", f"--root_dir={finished_run.root}", "--eval_episodes=1", *flags)
    assert "Recording 2 episodes" in said.wait().stdout and "cut at" in said.stdout
    _, frames = read(distrl.folder / "films/hop.mp4")
    assert len(frames) == 4 and frames[0].std() > 10 and (frames[0] != frames[1]).any()


def test_training_refuses_to_record_what_cannot_render(distrl):
    distrl.start_train("--env_name=tests.sample_tasks:Cue", "--eval_video").refused("render")
    assert not (distrl.root / "config.json").exists()


def test_frames_that_change_size_are_refused():
    video = Video(30)
    video.add(np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(FatalError, match=r"\(4, 4, 3\) to \(4, 5, 3\)"):
        video.add(np.zeros((4, 5, 3), np.uint8))
    video.close()
