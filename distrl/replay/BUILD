load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "replay",
    srcs = glob(["**/*.py"]),
    data = ["service/pins.toml"],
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
        "@pypi//cramjam",
        "@pypi//cryptography",
        "@pypi//grpcio",
        "@pypi//numpy",
        "@pypi//platformdirs",
        "@pypi//protobuf",
        "@pypi//uv",
    ],
)
