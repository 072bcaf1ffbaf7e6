"""./dev demo: Linux's own tools across the router, then its packet rate."""

from harness.flows import ETHERNET_HOST, ETHERNET_ROUTER, LINK_HOST, LINK_ROUTER, route_to_ethernet
from harness.gateway import Gateway
from harness.lab import Lab, run_main
from harness.traffic import Traffic

TOPOLOGY = f"""\
  Linux - tap - dpdk-testpmd ==== InfiniBand (shm) ==== ipoib-fwd ---- Ethernet (tap) ---- Linux
  {LINK_HOST[4]:<47}{LINK_ROUTER[4]} | {ETHERNET_ROUTER[4]:<25}{ETHERNET_HOST[4]}
  {LINK_HOST[6]:<46}{LINK_ROUTER[6]} | {ETHERNET_ROUTER[6]:<25}{ETHERNET_HOST[6]}
"""


def show_linux_tools() -> None:
    print(f"Starting a host on InfiniBand, the router, and a host on Ethernet:\n\n{TOPOLOGY}", flush=True)
    with Lab() as lab:
        gateway = Gateway(lab)
        gateway.ethernet_host.start("iperf3", ["iperf3", "--server"])
        gateway.ethernet_host.wait_listening(5201)
        for command in (
            f"ping -c3 -i0.2 {ETHERNET_HOST[4]}",
            f"ping -c3 -i0.2 {ETHERNET_HOST[6]}",
            f"traceroute -n -N1 -w5 {ETHERNET_HOST[4]}",
            f"iperf3 --time 3 --client {ETHERNET_HOST[4]}",
        ):
            print(f"ib-host$ {command}", flush=True)
            print(gateway.ib_host.run(command), flush=True)


def show_packet_rate() -> None:
    print(
        "Linux and its taps were the limit there. Now testpmd txonly -> shm -> ipoib-fwd -> net_null:",
        flush=True,
    )
    with Lab() as lab:
        flow = route_to_ethernet(lab, Traffic(LINK_HOST[4], [ETHERNET_HOST[4]]))
        print(f"{flow.mpps(2):.1f} Mpps of 64-byte frames forwarded on one core, without hugepages")


def main() -> None:
    show_linux_tools()
    show_packet_rate()


if __name__ == "__main__":
    run_main(main)
