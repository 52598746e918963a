"""Stands in for the part of rules_python that distrl uses. `stand_ins.py` puts it in place."""

_PathsInfo = provider("Folders to import from.", fields = ["paths"])

_LAUNCHER = """#!/bin/sh
root="${{TEST_SRCDIR:-$0.runfiles}}"
export PYTHONPATH="$root/_main{paths}" PYTHONDONTWRITEBYTECODE=1 PYTHONSAFEPATH=1
exec "@PYTHON@" "$root/_main/{main}" "$@"
"""

def _collect(ctx):
    runfiles = ctx.runfiles(ctx.files.srcs + ctx.files.data)
    runfiles = runfiles.merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps])
    return runfiles, depset(ctx.attr.imports, transitive = [d[_PathsInfo].paths for d in ctx.attr.deps])

def _library(ctx):
    runfiles, paths = _collect(ctx)
    return [DefaultInfo(runfiles = runfiles), _PathsInfo(paths = paths)]

def _program(ctx):
    runfiles, paths = _collect(ctx)
    named = [file for file in ctx.files.srcs if file.basename == ctx.label.name + ".py"]
    main = ctx.file.main or named[0]
    if main not in ctx.files.srcs:
        fail("main must be in srcs.")
    launcher = ctx.actions.declare_file(ctx.label.name)
    joined = "".join([":" + path for path in paths.to_list()])
    ctx.actions.write(launcher, _LAUNCHER.format(paths = joined, main = main.short_path), True)
    return [DefaultInfo(executable = launcher, runfiles = runfiles)]

_LIBRARY = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [_PathsInfo]),
    "imports": attr.string_list(),  # Absolute, unlike the real rule's.
    "srcs": attr.label_list(allow_files = [".py"]),
}
_PROGRAM = _LIBRARY | {"main": attr.label(allow_single_file = True)}

py_library = rule(_library, attrs = _LIBRARY)
py_binary = rule(_program, attrs = _PROGRAM, executable = True)
py_test = rule(_program, attrs = _PROGRAM, test = True)

def _hub_impl(ctx):
    for entry in ctx.path("@HUB@").readdir():
        ctx.symlink(entry, entry.basename)

_hub = repository_rule(_hub_impl)

def _pip(ctx):
    for tag in ctx.modules[0].tags.parse:
        ctx.read(tag.requirements_lock)
        _hub(name = tag.hub_name)

_VERSION = {"python_version": attr.string(mandatory = True)}
_PARSE = _VERSION | {"hub_name": attr.string(), "requirements_lock": attr.label()}

pip = module_extension(_pip, tag_classes = {"parse": tag_class(_PARSE)})
python = module_extension(
    lambda ctx: None,
    tag_classes = {"defaults": tag_class(_VERSION), "toolchain": tag_class(_VERSION)},
)
