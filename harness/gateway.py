"""Two Linux hosts with ipoib-fwd between them, as the demo shows it."""

from typing import Any

from harness import flows
from harness.host import Namespace
from harness.lab import Lab
from harness.router import Router, TapHost, attach_to_tap


class Gateway:
    """ib_host - tap - testpmd - shm - router - tap - ethernet_host, with the addresses of flows.py."""

    def __init__(self, lab: Lab, **ib_host_arguments: Any) -> None:
        link = lab.shm_link()
        self.ethernet_host = Namespace(lab, "ethernet-host")
        config = flows.router_config(link, "net_tap0,iface=eth0")
        self.router = Router(lab, config, namespace=self.ethernet_host)
        attach_to_tap(
            self.ethernet_host,
            "eth0",
            flows.with_lengths(flows.ETHERNET_HOST),
            [*flows.ETHERNET_ROUTER.values()],
        )
        self.ib_host = TapHost(
            lab, link, flows.with_lengths(flows.LINK_HOST), [*flows.LINK_ROUTER.values()], **ib_host_arguments
        )
        for address in flows.ETHERNET_HOST.values():
            self.ib_host.wait_reachable(address)
