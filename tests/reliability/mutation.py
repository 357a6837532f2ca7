"""Mutation-tests the contract, the purge path and the encryption: python tests/reliability/mutation.py [PART_OF_A_PATH]

mutmut makes the mutants. Its own runner starts pytest anew for each, which costs twenty times what these tests do, so
each is instead tried in a fork of one pytest session, against the tests that reach its function.
"""

import ast
import gc
import importlib
import os
import re
import resource
import shutil
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from _pytest.runner import runtestprotocol

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parents[1] / "src" / "memwarden"
TESTS_OF = {
    "contract/*.py": "../contract/test_contract_rules.py",
    "crypto/*.py": "../crypto/test_encryption.py",
    "engine/purge.py": "../engine/test_purge_path.py",
    "operations/retention/erasure.py": "../engine/test_purge_path.py",
}
CPU_SECONDS = 10  # after which a mutant counts as looping, and so as killed
SENTENCE = re.compile(r"(XX)?(allowed\.|.* .*\.|\(none\)|, |memwarden\.\w+ \(--.*\))(XX)?")


class Mutant(NamedTuple):
    file: Path
    function: str
    change: str
    code: str

    @property
    def name(self):
        return f"{self.file.relative_to(SOURCE).with_suffix('').as_posix()}.{self.function}: {self.change}"


class WithoutWording(ast.NodeTransformer):
    def visit_Constant(self, node):
        return ast.Constant(None) if isinstance(node.value, str) and SENTENCE.fullmatch(node.value) else node

    def visit_JoinedStr(self, node):
        text = "".join(part.value if isinstance(part, ast.Constant) else "_" for part in node.values)
        return ast.Constant(None) if SENTENCE.fullmatch(text) else node


def meaning(code):
    return ast.dump(WithoutWording().visit(ast.parse(code)))


def difference(old, new):
    """The words that differ, with two on each side."""
    old, new = (re.findall(r"\s*(?:\w+|\S)", ast.unparse(ast.parse(code))) for code in (old, new))
    start = len(os.path.commonprefix([old, new]))  # noqa: RUF071
    same = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))  # noqa: RUF071
    shown = ("".join(each[max(start - 4, 0) : len(each) - same + 2]) for each in (old, new))
    return " -> ".join(" ".join(each.split()) for each in shown)


def mutants_of(file):
    """Each function comes first without a change, as a control."""
    from mutmut.configuration import config
    from mutmut.mutation.file_mutation import create_mutations

    config().disable_mutation_types = ["string.lower", "string.upper"]  # each string is changed once already
    module, mutations, *_ = create_mutations(str(file), file.read_text())
    owners = {
        method: f"{owner.name.value}."
        for owner in module.body
        if type(owner).__name__ == "ClassDef"
        for method in owner.body.body
    }
    originals, seen = {}, set()
    for mutation in mutations:
        function = mutation.contained_by_top_level_function
        if type(function).__name__ != "FunctionDef":
            continue
        name = owners.get(function, "") + function.name.value
        if function not in originals:
            originals[function] = module.code_for_node(function)
            seen.add(meaning(originals[function]))
            yield Mutant(file, name, "", originals[function])
        code = module.code_for_node(function.deep_replace(mutation.original_node, mutation.mutated_node))
        if (key := meaning(code)) not in seen:
            seen.add(key)
            yield Mutant(file, name, difference(originals[function], code), code)


def plant(mutant):
    """In the function itself, so that every module that imported it has the mutant."""
    target = module = importlib.import_module(".".join(mutant.file.relative_to(SOURCE.parent).with_suffix("").parts))
    for part in mutant.function.split("."):
        target = getattr(target, part)
    made = {}
    exec("from __future__ import annotations\n" + mutant.code, vars(module), made)
    for part in ("__code__", "__defaults__", "__kwdefaults__"):
        setattr(target, part, getattr(made[target.__name__], part))


class Runner:
    def __init__(self, files, scratch):
        self.files, self.scratch = files, scratch
        self.reaching = defaultdict(list)
        self.in_fork = False
        self.made, self.survivors = Counter(), []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        called = set()
        sys.setprofile(lambda frame, event, _: called.add(frame.f_code))
        try:
            return (yield)
        finally:
            sys.setprofile(None)
            for place in {(code.co_filename, code.co_qualname) for code in called}:
                self.reaching[place].append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        if self.in_fork and call.excinfo:
            os._exit(1 + min(self.tests.index(item), 200))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session):
        result = yield
        if not session.testsfailed:
            for file, own_tests in self.files.items():
                mutants = list(mutants_of(file))
                gc.freeze()
                for mutant in mutants:
                    survives = self.survives(mutant, own_tests)
                    if not mutant.change and not survives:
                        raise RuntimeError(f"{mutant.function} fails its tests unchanged, so a kill proves nothing.")
                    self.made[file.parent.name] += bool(mutant.change)
                    self.survivors += [mutant] * (survives and bool(mutant.change))
        return result

    def survives(self, mutant, own_tests):
        reaching = self.reaching[str(mutant.file), mutant.function]
        self.tests = [item for item in reaching if item.path.name == Path(own_tests).name]
        if not (child := os.fork()):
            self.in_fork = True
            try:
                resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
                plant(mutant)
                for item, following in zip(self.tests, [*self.tests[1:], None], strict=False):
                    runtestprotocol(item, log=False, nextitem=following)
                os._exit(0)
            finally:
                os._exit(255)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        for folder in self.scratch.iterdir():
            folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
        if status == 255:
            raise RuntimeError(f"Could not try {mutant.name}")
        if status > 0:  # what killed one mutant is the likeliest to kill the next
            reaching.insert(0, reaching.pop(reaching.index(self.tests[status - 1])))
        return status == 0


def main(part=""):
    files = {file: tests for each, tests in TESTS_OF.items() for file in sorted(SOURCE.glob(each)) if part in str(file)}
    known = tomllib.loads((HERE / "mutation_survivors.toml").read_text())
    kinds = {name: kind for kind, group in known.items() for name in group["mutants"]}
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as scratch:
        runner = Runner(files, Path(scratch) / "tests")
        tests = sorted({str(HERE / name) for name in files.values()})
        options = ["-q", "-p", "xdist", "-p", "no:cacheprovider", f"--basetemp={runner.scratch}"]
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if failed := pytest.main([*tests, *options], plugins=[runner]):
            return failed
    left = Counter(mutant.file.parent.name for mutant in runner.survivors)
    for package, made in runner.made.items():
        print(f"{package}: {made} mutants, {made - left[package]} killed")
    print("Known survivors:", dict(Counter(kinds[each.name] for each in runner.survivors if each.name in kinds)))
    listed = Counter(name for group in known.values() for name in group["mutants"])
    new = list((Counter(each.name for each in runner.survivors) - listed).elements())
    print(f"{len(new)} new survivors", *new, sep="\n")
    return bool(new)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
