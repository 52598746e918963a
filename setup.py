"""Packaging. `requirements/` pins the exact versions that are tested."""

import pathlib
import re

import setuptools

HERE = pathlib.Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "distrl/__init__.py").read_text())[0]
ATARI = ["ale-py>=0.12.1"]
ONNX = ["onnxruntime>=1.32", "tf2onnx>=1.17"]
TFLITE = ["ai-edge-litert>=2.5"]

setuptools.setup(
    name="distrl",
    version=VERSION,
    description="Distributed reinforcement learning on TensorFlow and Reverb",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=setuptools.find_packages(include=["distrl", "distrl.*"]),
    package_data={"distrl": ["py.typed", "replay/service/pins.toml"]},
    # distrl is developed on the version in .python-version. TensorFlow's TPU build ends at 3.13.
    python_requires=">=3.13",
    install_requires=[
        "absl-py>=2.5",
        "cloudpickle>=3.1",
        "cramjam>=2.11",
        "cryptography>=51",
        "grpcio>=1.86",
        "gymnasium>=1.4,<1.5",  # The batched tasks read its private constants.
        "imageio>=2.39",  # gymnasium's MuJoCo environments import it.
        "imageio-ffmpeg>=0.8",
        "keras>=3.16",
        "matplotlib>=3.11",
        "mujoco>=4.2,<4.3",  # The batched tasks are checked against this release's physics.
        "numpy>=2.5,<2.6",  # TensorFlow 2.22 fails to import with NumPy 2.6.
        "platformdirs>=4",
        "protobuf>=6.31",
        "rich>=15",
        "safetensors>=0.8",
        "setproctitle>=1.3",
        "tensorboard>=2.20",
        "tensorflow>=2.20",  # The TPU build ends at 2.20.
        "uv>=0.14",  # It builds the replay service's environment.
    ],
    extras_require={
        "atari": ATARI,
        "gpu": ["tensorflow[and-cuda]"],
        "onnx": ONNX,
        "tflite": TFLITE,
        "test": ["hypothesis", "psutil", "pytest", "pytest-xdist", *ATARI, *ONNX, *TFLITE],
    },
    entry_points={"console_scripts": ["distrl = distrl.bin.main:main"]},
)
