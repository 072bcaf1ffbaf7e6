"""Linux's software iWARP driver, which Debian's kernel leaves out, built unmodified for the guest."""

import os
import shutil
from pathlib import Path

from harness.lab import Lab
from harness.paths import CACHE
from harness.process import run

GUEST_CACHE = Path(os.environ.get("LINUX_PEER_CACHE", "/var/cache/linux-peer"))

BUILD_SCRIPT = """
set -o pipefail
cd "$1"; release=$2; version=$3
source=linux-source-$(cut -d. -f1,2 <<<"$release")
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$source=$version"
dpkg-deb --fsys-tarfile ./*.deb | tar -xO "./usr/src/$source.tar.xz" |
    tar -xJ --strip-components=5 "$source/drivers/infiniband/sw/siw"
make -s -j"$(nproc)" -C "/usr/src/linux-headers-$release" M="$PWD" CONFIG_RDMA_SIW=m modules
strip --strip-debug siw.ko
"""


def siw_module(lab: Lab) -> Path:
    """siw.ko, in the lab's folder. It is built once for each kernel, after linux-peer has been."""
    kernel = (GUEST_CACHE / "current").resolve().parent
    (release,) = os.listdir(kernel / "lib/modules")
    cached = CACHE / f"siw-{kernel.name}.ko"
    if not cached.exists():
        work = lab.path("siw")
        work.mkdir()
        version = kernel.name.removeprefix(f"kernel-{release}-")
        run(["bash", "-ec", BUILD_SCRIPT, "siw", work, release, version], timeout=900).check()
        CACHE.mkdir(parents=True, exist_ok=True)
        Path(shutil.copy(work / "siw.ko", cached.with_suffix(".new"))).rename(cached)
    return Path(shutil.copy(cached, lab.folder))
