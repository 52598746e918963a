load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "replay",
    srcs = glob(["**/*.py"]),
    data = ["service/pins.toml"],
    visibility = [
        "//distrl:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/cluster:__pkg__",
        "//distrl/commands:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/learner:__pkg__",
        "//distrl/workers:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/config",
        "//distrl/system",
        "@pypi//cramjam",
        "@pypi//cryptography",
        "@pypi//grpcio",
        "@pypi//numpy",
        "@pypi//platformdirs",
        "@pypi//protobuf",
        "@pypi//uv",
    ],
)
