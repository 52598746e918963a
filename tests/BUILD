load("@pypi//:requirements.bzl", "all_requirements")
load("@rules_python//python:py_library.bzl", "py_library")
load("@rules_python//python:py_test.bzl", "py_test")

_TAGS = {
    # These follow links back to the checkout, so a cached result could be stale.
    "test_bazel_files.py": ["external"],
    "test_policies.py": ["external"],
    "test_released_formats.py": ["external"],
    "test_results_page.py": ["external"],
    "test_reverb_client.py": ["external"],
    "test_tpu_launcher.py": ["external"],
    # These make network namespaces, which the sandbox forbids.
    "test_ddppo.py": ["local"],
    "test_hosts.py": ["local"],
}

py_library(
    name = "support",
    testonly = True,
    srcs = glob(
        ["**/*.py"],
        exclude = ["test_*.py"],
    ),
    data = ["//:project_files"] + glob(["data/**"]),
    deps = [
        "//distrl",
        "//experiments",
    ] + all_requirements,
)

[
    py_test(
        name = file.removesuffix(".py"),
        timeout = "long",
        srcs = [
            "bazel/run_pytest.py",
            file,
        ],
        args = ["tests/" + file],
        main = "bazel/run_pytest.py",
        tags = _TAGS.get(file, []),
        deps = [":support"],
    )
    for file in glob(["test_*.py"])
]
