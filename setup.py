"""Packaging. `requirements/` pins the exact versions that are tested."""

import pathlib
import re

import setuptools

HERE = pathlib.Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "distrl/__init__.py").read_text())[0]
ONNX = ["onnxruntime>=1.17", "tf2onnx>=1.17"]

setuptools.setup(
    name="distrl",
    version=VERSION,
    description="Distributed reinforcement learning on TensorFlow and Reverb",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=setuptools.find_packages(include=["distrl", "distrl.*"]),
    package_data={"distrl": ["py.typed"]},
    python_requires=">=3.10,<3.12",  # Reverb has no build for later versions.
    install_requires=[
        "absl-py>=1.4",
        "cloudpickle>=2",
        "cryptography>=42",
        "dm-reverb==0.14.0",
        "gymnasium>=1.3,<1.4",  # The batched tasks read its constants.
        "imageio>=2.14",  # gymnasium's MuJoCo environments import it.
        "imageio-ffmpeg>=0.5",
        "matplotlib>=3.8",
        "mujoco>=3.17,<4.3",  # From the first with mujoco.batch to the newest tested.
        "numpy>=1.26,<2",
        "rich>=13",
        "safetensors>=0.4",
        "setproctitle>=1.3",
        "setuptools<81",  # TensorBoard imports pkg_resources, which later versions drop.
        "tensorflow>=2.15,<2.16",  # Not one exact version: a TPU VM keeps its own 2.15.0.
        "tf-agents==0.19.0",
    ],
    extras_require={
        "atari": ["ale-py>=0.12.1"],
        "gpu": ["tensorflow[and-cuda]==2.15.1"],
        "onnx": ONNX,
        "test": ["ale-py>=0.12.1", "hypothesis", "psutil", "pytest", "pytest-xdist", *ONNX],
    },
    entry_points={"console_scripts": ["distrl = distrl.bin.main:main"]},
)
