load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "monitoring",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/acting:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/commands:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/learner:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/storage",
        "//distrl/system",
        "@pypi//imageio_ffmpeg",
        "@pypi//numpy",
        "@pypi//rich",
        "@pypi//tensorboard",
    ],
)
