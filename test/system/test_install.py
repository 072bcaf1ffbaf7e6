"""What `meson install` gives, used as by somebody who has no checkout, and the project as a subproject."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from overlay import Overlay

from harness import DpdkProcess, Testpmd, ipoib, run
from harness.dpdk import CORES
from harness.paths import BUILD, ROOT, built

PROGRAMS = ["ipath-fabric", "ipath-perf", "ipath-rping", "ipath-run", "ipoib-fwd"]
CONSUMER = Path(__file__).parent / "consumer"
PUBLIC_HEADERS = """core/control_thread.hpp core/error.hpp fabric/port_registry.hpp ipoib/interface.hpp
    ipath_pmd/port/verbs.hpp ipath_pmd/port/connected_channel.hpp rdmacm/rdma_cm.hpp rdmacm/soft_provider.hpp
    stack/stack.hpp rte_pmd_ipoib.h""".split()
WARNINGS = "-Wall -Wextra -Wno-missing-field-initializers -Werror"


class Installation(Overlay):
    """The build, installed under DESTDIR. Its commands see neither the checkout nor the build."""

    def __init__(self, lab, stage):
        super().__init__(stage, hidden=[BUILD, ROOT])
        self.lab = lab
        self.include = self.find("rte_pmd_ipoib.h").parent
        self.headers = {str(path.relative_to(self.include)): path for path in self.include.rglob("*.h*")}

    def find(self, pattern):
        (path,) = self.stage.rglob(pattern)
        return path

    def installed(self, pattern):
        return "/" / self.find(pattern).relative_to(self.stage)

    def compile(self, command, link=True):
        flags = "--cflags --libs" if link else "--cflags"
        return run(
            self.wrap(["sh", "-c", f"{command} {WARNINGS} $(pkg-config {flags} libipath)"]), 600
        ).check()

    def build(self, compiler, source):
        program = self.lab.path(source.stem)
        # In place of ldconfig, whose cache is the machine's.
        rpath = self.installed("libipath.so").parent
        self.compile(f"{compiler} {shutil.copy(source, self.lab.folder)} -o {program} -Wl,-rpath,{rpath}")
        return program


@pytest.fixture(scope="module")
def installation(module_lab, staged):
    return Installation(module_lab, staged)


def symbols(*arguments):
    """The functions and data that a file defines for others, demangled, each with nm's letter for its kind.

    Overloads are not told apart.
    """
    lines = run(["nm", "--defined-only", "--extern-only", "--demangle", *arguments]).check().splitlines()
    found = (re.fullmatch(r"\w+ ([^A]) (.*?)(@.*)?", line) for line in lines)
    return {re.split(r"[\[(]", match[2])[0]: match[1] for match in found if match}


def mapped(process, name):
    return set(re.findall(rf"/\S*/{re.escape(name)}\S*", Path(f"/proc/{process.pid}/maps").read_text()))


def test_libraries_are_versioned(installation):
    for name in ["libipath.so", "librte_net_ipoib.so"]:
        assert f"soname: [{name}.0]" in run(["readelf", "-d", installation.find(f"{name}.0")]).check()
    assert symbols("--dynamic", installation.find("librte_net_ipoib.so.0")) == {}


def test_the_headers_are_the_public_ones_and_what_they_include(installation):
    needed = list(PUBLIC_HEADERS)
    for name in needed:
        included = re.findall(r'#include "ipath/(.*)"', (ROOT / "lib" / name).read_text())
        needed += set(included) - set(needed)
    assert set(installation.headers) == set(needed), "correct install_headers() in lib/meson.build"


def test_libipath_exports_just_what_the_headers_declare(installation):
    code = re.sub(r"//.*", "", "\n".join(path.read_text() for path in installation.headers.values()))
    namespaces = "|".join(set(re.findall(r"\w+", " ".join(re.findall(r"namespace ([\w:]+) {", code)))))
    classes = set(
        re.findall(r"(?:(?<!enum )class|struct) (?:alignas\(\w+\) )?(\w+)(?: final)?(?: : [^;{]*)? {", code)
    )
    functions = set(re.findall(r"^\w[^(={\n]* (\w+)\([^{;]*(?:{}[^{;]*)?;", code, re.M))

    def is_declared(symbol):
        path = re.sub(r"^(typeinfo|vtable) for ", "", symbol)
        *scopes, name = re.sub(rf"^(({namespaces})::)*", "", path).split("::")
        return set(scopes) <= classes if scopes else name in functions | classes

    exported = symbols("--dynamic", installation.find("libipath.so"))
    assert [symbol for symbol in exported if not is_declared(symbol)] == []
    # Inline functions are the application's own.
    defined = {symbol for symbol, kind in symbols(built("libipath_internal.a")).items() if kind == "T"}
    assert set(filter(is_declared, defined)) - set(exported) == set(), "add them to lib/libipath.map"


@pytest.mark.root
def test_each_header_compiles_alone(installation):
    def check(name):
        compiler = "cc -std=gnu99 -x c" if name.endswith(".h") else "c++ -std=c++20 -x c++"
        installation.compile(f"echo '#include <ipath/{name}>' | {compiler} -fsyntax-only -", link=False)

    with ThreadPoolExecutor(len(CORES)) as pool:
        list(pool.map(check, installation.headers))


def helps(command):
    """The text of --help, of a command and of those under it."""
    text = run([*command, "--help"]).check()
    names = re.findall(r"^  (\w+)", text.partition("Subcommands:")[2], re.M)
    return "\n".join([text, *(helps([*command, name]) for name in names)])


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_manual_page_has_the_options_and_commands_of_help(installation, program):
    text = helps([installation.find(f"bin/{program}")])
    if program == "ipoib-fwd":
        text += run([installation.find(f"bin/{program}"), "--no-pci", "--", "--help"]).check()
    in_help = set(re.findall(r"(?:^ +|,)(--?[a-zA-Z][\w-]*)", text, re.M))
    page = re.sub(r"\\f[BIR]|\\", "", installation.find(f"{program}.[18]").read_text())
    terms = re.findall(r"^\.TP\n(.*)", page, re.M)
    assert set(re.findall(r"(?:^|[ \[])(--?[a-zA-Z][\w-]*)", "\n".join(terms), re.M)) == in_help
    for command in re.findall(rf"^Usage: {program} ([a-z][a-z ]*) \[", text, re.M):
        assert any(term.startswith(command) for term in terms), command


def test_the_service_runs_the_installed_router_once_it_has_a_configuration(installation):
    unit = installation.find("ipoib-fwd.service").read_text()
    program, configuration = re.search(r"^ExecStart=(\S+) .* --config (\S+)$", unit, re.M).groups()
    assert Path(program) == installation.installed("bin/ipoib-fwd")
    assert f"ConditionPathExists={configuration}\n" in unit


@pytest.mark.root
def test_c_and_cxx_applications_build_with_pkg_config_and_pass_traffic(lab, installation):
    consumer = installation.build("c++ -std=c++20", CONSUMER / "main.cpp")
    hello = installation.build("cc", ROOT / "examples/hello.c")
    link = lab.shm_link()
    arguments, vdev = [link, "0x2", "198.18.0.2/24"], ipoib(link, guid="0x2")
    server = DpdkProcess(lab, "consumer", consumer, arguments, vdevs=[vdev], namespace=installation)
    arguments, vdev = ["198.18.0.1", "198.18.0.2", "good day"], ipoib(link, guid="0x1", ip="198.18.0.1/24")
    client = DpdkProcess(lab, "hello", hello, arguments, vdevs=[vdev], core=1, namespace=installation)

    output = client.wait().check()
    assert re.search(r"GUID 0x0+1, LID 1, P_Key 0xffff, MTU 2044\n", output)
    assert re.search(r"the peer is 00(:\w\w){3}:fe:80(:00){13}:02\nit says good day\n", output)
    # It was never started, so it has a LID only if it shares the native interface's port.
    server.wait_for("the ethdev has LID 2")
    server.write("\n")
    server.wait().check()

    refused = DpdkProcess(
        lab, "refused", consumer, ["tcp:x", "0x2", "198.18.0.2/24"], namespace=installation
    ).wait()
    assert refused.status == 1 and re.search("consumer: .*shm:", refused.output)


@pytest.mark.root
def test_testpmd_needs_no_option_and_one_from_the_build_keeps_its_own_driver(lab, installation):
    link = lab.shm_link()
    options = ["--forward-mode=rxonly", "--total-num-mbufs=8192", "--no-mlockall", "--disable-link-check"]
    vdevs = [ipoib(link, ip="198.18.0.2/24")]
    stock = DpdkProcess(lab, "stock", Path("dpdk-testpmd"), options, vdevs=vdevs, namespace=installation)
    stock.wait_for("Press enter")
    beside = Overlay(installation.stage)
    vdevs = [ipoib(link, ip="198.18.0.1/24")]
    own = Testpmd(lab, "own", vdevs, ["--auto-start"], forward="txonly", core=1, namespace=beside)

    stock.until(lambda: stock.stats()["ipackets"] > 100_000, "traffic")
    assert mapped(stock, "libipath.so") == {str(installation.installed("libipath.so.*.*"))}
    assert mapped(own, "libipath.so") == {str(built("libipath.so").resolve())}
    assert len(mapped(own, "librte_net_ipoib.so")) == 2


@pytest.mark.root
def test_our_programs_work_beside_the_plug_in(lab, installation):
    def start(program, *arguments):
        return DpdkProcess(
            lab, program, installation.installed(f"bin/{program}"), arguments, namespace=installation
        )

    link = lab.shm_link()
    switch = start("ipath-fabric", "--listen", link.removeprefix("shm:"))
    switch.ports()
    assert mapped(switch, "librte_net_ipoib.so")
    start("ipath-rping", "--link", link, "--ip", "198.18.0.1/24", "-s").wait_for("(?i)listen")
    client = start("ipath-rping", "--link", link, "--ip", "198.18.0.2/24", "-cvV", "-a", "198.18.0.1", "-C3")
    assert client.wait().check().count("rdma-ping-") == 3
    ibstat = ["ipath-run", "--link", link, "--wait", "60", "--", "ibstat"]
    assert "State: Active" in run(installation.wrap(ibstat), 120).check()


def test_it_is_a_subproject_from_a_git_url(lab):
    origin, project = lab.path("origin"), lab.path("consumer")
    shutil.copytree(ROOT, origin, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "build-*"))
    git = ["git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "all"]):
        run([*git, *step]).check()
    shutil.copytree(CONSUMER, project)
    (project / "subprojects").mkdir()
    wrap = f"[wrap-git]\nurl = file://{origin}\nrevision = head\n\n[provide]\ndependency_names = libipath\n"
    (project / "subprojects/ipath-dpdk.wrap").write_text(wrap)

    build = project / "build"
    run(["meson", "setup", "--wrap-mode=forcefallback", build, project], timeout=600).check()
    run(["ninja", "-C", build, "consumer.p/main.cpp.o"], timeout=600).check()

    def introspect(what):
        return json.loads((build / f"meson-info/intro-{what}.json").read_text())

    assert [target["name"] for target in introspect("targets") if target["type"] == "executable"] == [
        "consumer"
    ]
    assert introspect("tests") == []
    assert all(path.startswith("/usr/local/") for path in introspect("installed").values())
    commands = {
        Path(entry["file"]).name: entry["command"]
        for entry in json.loads((build / "compile_commands.json").read_text())
    }
    assert not re.search("-Werror|-O3|-Wextra|ALLOW_|aliasing", commands["main.cpp"])
    assert re.findall(r"-W(?:no-)?error", commands["port_registry.cpp"])[-1] == "-Wno-error"
