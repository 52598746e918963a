load("@rules_python//python:py_library.bzl", "py_library")

py_library(
    name = "export",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//distrl:__pkg__",
        "//distrl/api:__pkg__",
        "//distrl/commands:__pkg__",
        "//distrl/workers:__pkg__",
    ],
    deps = [
        "//distrl:init",
        "//distrl/core",
        "//distrl/storage",
        "@pypi//ai_edge_litert",
        "@pypi//numpy",
        "@pypi//onnxruntime",
        "@pypi//protobuf",
        "@pypi//tensorflow",
        "@pypi//tf2onnx",
    ],
)
