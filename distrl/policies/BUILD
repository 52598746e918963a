load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "policies",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/algorithms:__pkg__",
        "//distrl/api:__pkg__",
        "//distrl/bin:__pkg__",
        "//distrl/launch:__pkg__",
        "//distrl/roles:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/core",
        "//distrl/networks",
        "//distrl/ops",
        "//distrl/storage",
        "@pypi//ai_edge_litert",
        "@pypi//numpy",
        "@pypi//onnxruntime",
        "@pypi//protobuf",
        "@pypi//tensorflow",
        "@pypi//tf2onnx",
    ],
)
