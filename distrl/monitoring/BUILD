load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "monitoring",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/algorithms:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/policies:__pkg__",
        "//distrl/roles:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/core",
        "//distrl/storage",
        "@pypi//imageio_ffmpeg",
        "@pypi//numpy",
        "@pypi//rich",
        "@pypi//tensorboard",
    ],
)
