"""Encodes frames one at a time into an MP4 video that browsers can play."""

import contextlib
import subprocess
import tempfile

import imageio_ffmpeg
import numpy as np

from distrl.errors import FatalError

_FINISH_SECS = 60
_SMALLEST_SIDE = 240  # Players blur what they enlarge, so smaller frames are enlarged here.


class Video:
    """Streams frames to an ffmpeg process. Always call `close`, even after `finish` or an error."""

    def __init__(self, frames_per_sec: float) -> None:
        self._frames_per_sec = frames_per_sec
        self._stack = contextlib.ExitStack()
        self._encoder: subprocess.Popen | None = None

    def add(self, frame: np.ndarray) -> None:
        """Appends a uint8 frame [height, width, 3]. All frames must have the same shape."""
        self._encoder = encoder = self._encoder or self._start(frame.shape)
        if frame.shape != self._shape:
            raise FatalError(f"render() went from frames of {self._shape} to {frame.shape}.")
        assert encoder.stdin
        try:
            encoder.stdin.write(frame.tobytes())
        except BrokenPipeError:
            self.finish()  # Raises an error that gives ffmpeg's own reason.
            raise

    def finish(self) -> bytes:
        """Waits for ffmpeg and returns the MP4 file's bytes. Call `add` at least once first."""
        assert self._encoder
        try:
            _, errors = self._encoder.communicate(timeout=_FINISH_SECS)
        except subprocess.TimeoutExpired:
            raise FatalError(f"ffmpeg did not finish a video within {_FINISH_SECS} s.") from None
        if code := self._encoder.returncode:
            reason = errors.decode(errors="replace").partition("\n")[0] or f"exit code {code}"
            raise FatalError(f"ffmpeg cannot write a video in {tempfile.gettempdir()}: {reason}")
        return self._file.read()

    def close(self) -> None:
        """Ends ffmpeg if it is still running, and deletes the temporary file."""
        with contextlib.suppress(BrokenPipeError):
            self._stack.close()

    def _start(self, shape: tuple[int, ...]) -> subprocess.Popen:
        self._shape, (height, width, _) = shape, shape
        # The file has no name, so even a killed process leaves nothing behind.
        self._file = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        zoom = -(-_SMALLEST_SIDE // max(height, width))
        arguments = (
            f"-loglevel error -f rawvideo -pixel_format rgb24 -video_size {width}x{height} "
            f"-framerate {self._frames_per_sec} -i - "
            # Browsers need yuv420p, which needs an even width and height.
            f"-vf scale=iw*{zoom}:ih*{zoom}:flags=neighbor,pad=ceil(iw/2)*2:ceil(ih/2)*2 "
            "-pix_fmt yuv420p -c:v libx264 -preset veryfast -threads 1 -movflags +faststart "
            f"-f mp4 -y /dev/fd/{self._file.fileno()}"
        )
        encoder = subprocess.Popen(
            [imageio_ffmpeg.get_ffmpeg_exe(), *arguments.split()],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[self._file.fileno()],
            start_new_session=True,  # Ctrl-C then reaches only this process, and not ffmpeg.
        )
        self._stack.enter_context(encoder)
        self._stack.callback(encoder.kill)
        return encoder
