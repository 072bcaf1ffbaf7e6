"""Every code block of the README and the manual is run, checked or compiled, or says why not.

The commands of a section are typed in order on a machine of their own. A block whose first line is a comment
with a file's name is saved there first. On the line above a block, <!-- not run: REASON --> exempts it, and
<!-- file: PATH --> says that it is that file of the project. Output, pictures and synopses are `text`.
"""

import re

import pytest
from manual import PAGES, Machine, blocks_of

import harness
from harness import BUILD, ROOT, built, run, wait_until

BLOCKS = [block for page in PAGES for block in blocks_of(page.name, page.read_text())]
COMPILERS = {"cpp": "g++ -std=c++20 -x c++", "c": "gcc -x c"}
LANGUAGES = {"sh", "toml", "python", "text", *COMPILERS}

EAL = "--no-huge -m 256 --no-pci --file-prefix stage"
SWITCH = f"ipath-fabric -l 0 {EAL} -- --listen /run/lab.sock"
CONFIGURATION = f"cp {ROOT}/app/ipoib-fwd/examples/lab.toml gateway.toml"
# What the prose of a section takes for granted.
GIVEN = {
    "connected-mode.md#Connected mode": [SWITCH],
    "driver.md#Ethernet over IPoIB": [SWITCH],
    "fabric.md#The cable": [
        "ip link add eth1 mtu 4200 up type veth peer far mtu 4200; ip link set far up",
        f"dpdk-testpmd {EAL} --vdev net_af_packet0,iface=far,blocksz=8192,framesz=8192"
        " --vdev net_ipoib0,link=cable:net_af_packet0 -- --total-num-mbufs 8192 -i",
    ],
    "gateway.md#The gateway": [CONFIGURATION],
    "gateway.md#Commands": [CONFIGURATION, f"ipoib-fwd {EAL} -- --config gateway.toml"],
    "opensm.md#OpenSM and the InfiniBand diagnostics": [
        "echo 'Default=0x7fff,ipoib:ALL=full;' >partitions.conf"
    ],
}
# What it promises, beyond commands that succeed and ports that come up.
SHOWN = {
    "getting-started.md#Two testpmds on a link": r"Rx-pps: +[1-9]",
    "getting-started.md#Linux pings through the router": r"from 198\.18\.0\.2: icmp_seq=",
    "getting-started.md#A first program": r"an IP packet of 50 bytes",
    "opensm.md#OpenSM and the InfiniBand diagnostics": r"State: Active",
}


def checked(*languages):
    return [block for block in BLOCKS if block.language in languages and not block.mark]


def each(blocks):
    return pytest.mark.parametrize("block", blocks, ids=lambda block: block.section)


def commands_of(section):
    """Without those of ./dev, which is what runs the tests."""
    commands = [
        command for block in checked("sh") if block.section == section for command in block.commands()
    ]
    return [command for command in commands if not re.match(r"(sudo )?\./dev ", command)]


SECTIONS = sorted({block.section for block in checked("sh") if commands_of(block.section)})


def unaccounted(blocks):
    def is_known(block):
        return re.match(r"(not run|file): \S", block.mark) if block.mark else block.language in LANGUAGES

    return [block for block in blocks if not is_known(block)]


def test_every_block_is_checked_or_says_why_not():
    assert unaccounted(BLOCKS) == []
    assert {*GIVEN, *SHOWN} <= set(SECTIONS)
    sloppy = "# A\n```\nls\n```\n\n    ls\n\n<!-- not run: -->\n```sh\nls\n```\n```sh\n# ls\n```\n"
    assert len(unaccounted(blocks_of("sloppy.md", sloppy))) == 3


@pytest.mark.root
@pytest.mark.parametrize("section", SECTIONS)
def test_commands_run(lab, staged, section):
    machine = Machine(lab, staged)
    (machine.home / "build").symlink_to(BUILD)
    for block in BLOCKS:
        if block.section == section and block.file_name():
            (machine.home / block.file_name()).write_text(block.text)
    for command in GIVEN.get(section, []) + commands_of(section):
        machine.type(command)
    if shown := SHOWN.get(section):
        wait_until(lambda: re.search(shown, machine.output()), repr(shown))
    machine.interrupt_servers()


def test_dev_has_the_commands_that_are_shown():
    shown = {name for page in PAGES for name in re.findall(r"\./dev (\w+)", page.read_text())}
    assert shown <= set(re.findall(r"^  (\w+)", run([ROOT / "dev", "help"]).check(), re.M)) | {"help"}


@each(checked("toml"))
def test_a_configuration_is_accepted(lab, block):
    run([built("ipoib-fwd"), "check", lab.write("shown.toml", block.text)]).check()


def is_compiled_by_its_section(block):
    return block.file_name() and any(block.file_name() in command for command in commands_of(block.section))


@pytest.mark.root
@each([block for block in checked(*COMPILERS) if not is_compiled_by_its_section(block)])
def test_code_compiles(lab, staged, block):
    source = lab.write("shown", block.text)
    flags = "-fsyntax-only -Wall -Werror $(pkg-config --cflags libipath)"
    Machine(lab, staged).type(f"{COMPILERS[block.language]} {flags} {source}")


@each(checked("python"))
def test_a_test_passes(lab, block):
    defined = {}
    exec(block.text, vars(harness).copy(), defined)
    [test] = defined.values()
    test(lab)


@each([block for block in BLOCKS if block.mark.startswith("file: ")])
def test_a_file_is_shown_as_it_is(block):
    assert block.text == (ROOT / block.mark.removeprefix("file: ")).read_text()


def test_troubleshooting_quotes_real_messages_and_counters():
    sources = "".join(path.read_text() for top in ("lib", "app") for path in (ROOT / top).rglob("*.?pp"))
    sources = re.sub(r'"\s+"', "", sources)
    counters = re.findall(r"\w+", " ".join(re.findall(r"IPATH_COUNTER_NAMES\(([^)]*)", sources)))
    prefixes = ["", "rx_", "rx_drop_", "tx_drop_", "connections_"]
    known = {prefix + name for prefix in prefixes for name in counters} | set(re.findall(r'"(\w+)"', sources))

    # A row that starts with a quotation is about our own programs.
    cells = re.findall(r"^\| (`[^|]*)", (ROOT / "doc/troubleshooting.md").read_text(), re.M)
    quoted = {quotation for cell in cells for quotation in re.findall("`(.*?)`", cell)}
    assert quoted and [each for each in quoted if each not in (sources if " " in each else known)] == []
