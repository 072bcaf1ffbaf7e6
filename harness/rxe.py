"""A QEMU guest with Soft-RoCE. It needs nothing but Debian's packages: its stock kernel is downloaded and
unpacked, never installed, and the guest's root is the host's."""

import os
import re
import shlex
import tempfile
import zlib
from pathlib import Path

from harness.guest import GuestShell
from harness.lab import Lab
from harness.paths import BUILD, CACHE, ROOT
from harness.process import Failure, run

MODULES = "virtio_pci virtio_console virtio_net 9pnet_virtio 9p crc32_generic rdma_rxe rdma_ucm"

# The shell's input and output are a serial port, and the kernel's messages go to the console.
INIT = """#!/busybox sh
set -e
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o trans=virtio,msize=262144,cache=loose,ro host /host
mount -t devtmpfs dev /host/dev
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t tmpfs run /host/run
mkdir /host/run/host-tmp /host/run/share
mount --bind /host/tmp /host/run/host-tmp
mount -t tmpfs tmp /host/tmp
mount -t 9p -o trans=virtio,msize=262144 share /host/run/share
ln -s /proc/self/fd /host/dev/fd
until [ -e /host/dev/vport*p1 ]; do sleep 0.1; done
PATH=/usr/sbin:/usr/bin:/sbin:/bin /busybox chroot /host bash <>"$(echo /host/dev/vport*p1)" >&0 2>&0
"""

BUILD_SCRIPT = """
set -o pipefail
cd "$1"; package=$2; modules=$3; init=$4
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
dpkg-deb -x ./*.deb unpacked
release=${package#linux-image-}
depmod -b unpacked "$release"
mkdir -p initrd/{bin,host,modules} image
modprobe -C /dev/null -d "$PWD/unpacked" -S "$release" --show-depends -a $modules |
    awk '$1 == "insmod" && !seen[$2]++ { printf "%s initrd/modules/%02d.ko\\n", $2, ++count }' | xargs -L1 cp
cp /bin/busybox initrd/
install "$init" initrd/init
(cd initrd && find . | busybox cpio -o -H newc) >image/initrd
mv "unpacked/boot/vmlinuz-$release" image/kernel
"""


def boot_files(lab: Lab) -> Path:
    """A folder with `kernel` and `initrd`, made once for each of Debian's kernels."""
    found = re.search(r"Depends: (\S+)", run(["apt-cache", "depends", "linux-image-amd64"]).check())
    assert found, "apt does not know linux-image-amd64: run apt-get update"
    recipe = zlib.crc32((MODULES + INIT + BUILD_SCRIPT).encode())
    image = CACHE / f"{found[1]}-{recipe:08x}"
    if not image.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            arguments = [work, found[1], MODULES, str(lab.write("init", INIT))]
            run(["bash", "-ec", BUILD_SCRIPT, "rxe", *arguments], timeout=900).check()
            os.rename(f"{work}/image", image)
    return image


class RxeGuest(GuestShell):
    """The RDMA device rxe0, on eth0, whose frames are datagrams from `own_socket` to `peer_socket`.

    It reads the host's files, and can write the lab's folder.
    """

    def __init__(self, lab: Lab, own_socket: Path, peer_socket: Path, addresses: list[str]) -> None:
        image = boot_files(lab)
        console = lab.path("console.log")
        sockets = f"local.type=unix,local.path={own_socket},remote.type=unix,remote.path={peer_socket}"
        qemu = f"""qemu-system-x86_64 -nodefaults -display none -no-reboot -accel tcg -cpu max -m 768
            -kernel {shlex.quote(str(image))}/kernel -initrd {shlex.quote(str(image))}/initrd
            -append 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests' -serial file:{console}
            -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap
            -virtfs local,path={lab.folder},mount_tag=share,security_model=none
            -device virtio-serial-pci -chardev stdio,id=shell,signal=off -device virtserialport,chardev=shell
            -device virtio-net-pci,netdev=wire,romfile= -netdev dgram,id=wire,{sockets}"""
        super().__init__(lab.start("rxe", shlex.split(qemu)))

        # The guest has a /tmp of its own, where the checkout may have been.
        hidden = [path for path in (ROOT, BUILD) if path.is_relative_to("/tmp")]
        mounts = {path: "/run/host-tmp" / path.relative_to("/tmp") for path in hidden}
        mounts[lab.folder] = Path("/run/share")
        script = [
            f"mkdir -p '{path}'; mount -n --bind '{source}' '{path}'" for path, source in mounts.items()
        ]
        script += [
            "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad",
            "ip link set lo up",
            "ip link set eth0 up",
        ]
        script += [f"ip address add {address} dev eth0" for address in addresses]
        script += ["rdma link add rxe0 type rxe netdev eth0"]
        try:
            self.run("\n".join(script), 180)
        except Failure as failure:
            raise Failure(f"{failure}\n{console.read_text() if console.exists() else ''}") from None
